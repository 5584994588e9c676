#include "format/page_header.h"

#include <algorithm>
#include <utility>

#include "support/limits.h"

namespace tokenlane {
namespace {

// Just enough of Thrift's compact protocol to read numbers and to skip all else.
class ThriftReader {
 public:
  explicit ThriftReader(Bytes bytes) : bytes_(bytes) {}

  [[nodiscard]] size_t bytes_left() const { return bytes_.rest().size(); }

  // Calls `on_field(id)` for each field of the current struct. It must read or skip the value.
  template <typename OnField>
  void fields(const OnField& on_field) {
    if (type_ != kStruct) throw Malformed("its header has a field of the wrong type");
    descend();
    int64_t id = 0;
    while (const uint8_t tag = bytes_.byte()) {
      id = tag >> 4 != 0 ? id + (tag >> 4) : static_cast<int16_t>(zigzag());
      type_ = tag & 0xF;
      on_field(id);
    }
    --depth_;
  }

  int64_t int64() {
    if (type_ != kInt32 && type_ != kInt64) throw Malformed("its header lacks a number");
    return zigzag();
  }

  int32_t int32() {
    const int64_t value = int64();
    if (!std::in_range<int32_t>(value)) throw Malformed("its header has a number out of range");
    return static_cast<int32_t>(value);
  }

  [[nodiscard]] bool boolean() const { return type_ == kTrue; }

  void skip() {
    switch (type_) {
      case kTrue:
      case kFalse:
        return;
      case kByte:
        bytes_.take(1);
        return;
      case kInt16:
      case kInt32:
      case kInt64:
        bytes_.varint();
        return;
      case kDouble:
        bytes_.take(8);
        return;
      case kBinary:
        bytes_.take(bytes_.varint());
        return;
      case kList:
        skip_list();
        return;
      case kStruct:
        fields([&](int64_t /*id*/) { skip(); });
        return;
      default:
        throw Malformed("its header is not Thrift");
    }
  }

 private:
  enum Type : uint8_t {
    kTrue = 1,
    kFalse = 2,
    kByte = 3,
    kInt16 = 4,
    kInt32 = 5,
    kInt64 = 6,
    kDouble = 7,
    kBinary = 8,
    kList = 9,
    kStruct = 12,
  };

  int64_t zigzag() {
    const uint64_t value = bytes_.varint();
    return static_cast<int64_t>((value >> 1) ^ -(value & 1));
  }

  void descend() {
    if (++depth_ > 16) throw Malformed("its header is nested too deeply");
  }

  void skip_list() {
    descend();
    const uint8_t tag = bytes_.byte();
    // In a list a boolean takes a byte, so every item uses up input.
    const auto item_type = std::max<uint8_t>(tag & 0xF, kByte);
    for (uint64_t left = tag >> 4 == 0xF ? bytes_.varint() : tag >> 4; left > 0; --left) {
      type_ = item_type;
      skip();
    }
    --depth_;
  }

  ByteReader bytes_;
  uint8_t type_ = kStruct;
  int depth_ = 0;
};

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
