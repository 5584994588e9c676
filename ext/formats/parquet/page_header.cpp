#include "formats/parquet/page_header.h"

#include <parquet/types.h>

#include <algorithm>

#include "formats/parquet/thrift.h"
#include "support/limits.h"

namespace tokenlane {
namespace {

// The field numbers below are those of parquet.thrift.
// clang-format off
void read_statistics(ThriftReader& in, PageHeader& header) {
  in.fields([&](int64_t id) {
    if (id == 3) header.nulls = in.int64(); else in.skip();
  });
}

void read_data_v1(ThriftReader& in, PageHeader& header) {
  header.kind = PageHeader::Kind::kDataV1;
  in.fields([&](int64_t id) {
    switch (id) {
      case 1: header.values = in.int32(); break;
      case 2: header.encoding = in.int32(); break;
      case 3: header.definition_encoding = in.int32(); break;
      case 4: header.repetition_encoding = in.int32(); break;
      case 5: read_statistics(in, header); break;
      default: in.skip();
    }
  });
}

void read_data_v2(ThriftReader& in, PageHeader& header) {
  header.kind = PageHeader::Kind::kDataV2;
  in.fields([&](int64_t id) {
    switch (id) {
      case 1: header.values = in.int32(); break;
      case 2: header.nulls = in.int32(); break;
      case 3: header.rows = in.int32(); break;
      case 4: header.encoding = in.int32(); break;
      case 5: header.definition_bytes = in.int32(); break;
      case 6: header.repetition_bytes = in.int32(); break;
      case 7: header.compressed = in.boolean(); break;
      default: in.skip();
    }
  });
}

void read_dictionary(ThriftReader& in, PageHeader& header) {
  header.kind = PageHeader::Kind::kDictionary;
  in.fields([&](int64_t id) {
    switch (id) {
      case 1: header.values = in.int32(); break;
      case 2: header.encoding = in.int32(); break;
      default: in.skip();
    }
  });
}

// Returns the page type that the header declares.
int32_t read_header(ThriftReader& in, PageHeader& header) {
  int32_t type = -1;
  in.fields([&](int64_t id) {
    switch (id) {
      case 1: type = in.int32(); break;
      case 2: header.decompressed_bytes = in.int32(); break;
      case 3: header.stored_bytes = in.int32(); break;
      case 4: header.checksum = static_cast<uint32_t>(in.int32()); break;
      case 5: read_data_v1(in, header); break;
      case 7: read_dictionary(in, header); break;
      case 8: read_data_v2(in, header); break;
      default: in.skip();
    }
  });
  return type;
}
// clang-format on

int32_t page_type_of(PageHeader::Kind kind) {
  switch (kind) {
    case PageHeader::Kind::kDataV1:
      return 0;
    case PageHeader::Kind::kDictionary:
      return 2;
    case PageHeader::Kind::kDataV2:
      return 3;
    default:
      return 1;
  }
}

void check_sizes(const PageHeader& header) {
  const int64_t level_bytes = int64_t{header.repetition_bytes} + header.definition_bytes;
  if (std::min({header.stored_bytes, header.decompressed_bytes, header.values, header.rows,
                header.repetition_bytes, header.definition_bytes}) < 0 ||
      level_bytes > std::min(header.stored_bytes, header.decompressed_bytes)) {
    throw Malformed("its header has sizes that cannot be");
  }
  const int64_t bytes = std::max(header.stored_bytes, header.decompressed_bytes);
  if (bytes > kMaxPageBytes || header.values > kMaxPageValues) {
    throw Malformed(text("it claims ", bytes, " bytes and ", header.values,
                         " values, over the limit of ", kMaxPageBytes, " bytes and ",
                         kMaxPageValues, " values a page"));
  }
}

}  // namespace

bool uses_dictionary(const PageHeader& header) {
  return header.encoding == parquet::Encoding::PLAIN_DICTIONARY ||
         header.encoding == parquet::Encoding::RLE_DICTIONARY;
}

PageHeader parse_page_header(Bytes bytes) {
  bytes = bytes.first(std::min<size_t>(bytes.size(), kMaxPageHeaderBytes));
  ThriftReader in(bytes);
  PageHeader header;
  if (read_header(in, header) != page_type_of(header.kind)) {
    throw Malformed("its header names no known kind of page");
  }
  header.header_bytes = static_cast<int32_t>(bytes.size() - in.bytes_left());
  check_sizes(header);
  return header;
}

}  // namespace tokenlane
