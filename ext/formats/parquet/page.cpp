#include "formats/parquet/page.h"

#include <arrow/util/compression.h>

#include <algorithm>

#include "formats/parquet/snappy.h"
#include "simd/crc32.h"

namespace tokenlane {
namespace {

constexpr int32_t kRunLengthEncoding = 3;

// In version 1 each kind of level that the column has comes with its length in front.
Bytes take_v1_levels(ByteReader& body, int max_level, int32_t encoding) {
  if (max_level == 0) return {};
  if (encoding != kRunLengthEncoding) {
    throw Malformed("its levels are not run-length encoded, as all writers have done since 2013");
  }
  return body.take(load_unaligned<uint32_t>(body.take(4).data()));
}

}  // namespace

std::string damaged_page(const ChunkRef& chunk, int64_t page_offset, const Malformed& cause) {
  return text(chunk.name(), ": the page at byte ", page_offset, " is damaged: ", cause.what(),
              ". Restore the file or write it again.");
}

PageOpener::PageOpener(Leaf leaf, int codec, Workspace& workspace)
    : leaf_(leaf), workspace_(workspace) {
  auto made = arrow::util::Codec::Create(static_cast<arrow::Compression::type>(codec));
  if (made.ok()) {
    codec_ = made.MoveValueUnsafe();  // Null for no compression.
  } else {
    why_no_codec_ = made.status().message();
  }
}

PageOpener::~PageOpener() = default;

Page PageOpener::open(const PageHeader& header, Bytes body) {
  const Stopwatch stopwatch(*workspace_.meter, Activity::kDecompress);
  if (header.checksum && *header.checksum != crc32_of(body)) {
    throw Malformed("its CRC checksum does not match its bytes");
  }
  Page page{.header = header};
  if (header.kind == PageHeader::Kind::kDataV2) {
    ByteReader reader(body);
    page.repetition = reader.take(header.repetition_bytes);
    page.definition = reader.take(header.definition_bytes);
    // Arrow before 2.0 compressed these pages and marked them as not compressed.
    const bool compressed = header.compressed || header.stored_bytes != header.decompressed_bytes;
    const int32_t size =
        header.decompressed_bytes - header.repetition_bytes - header.definition_bytes;
    page.values = compressed ? decompress(reader.rest(), size) : reader.rest();
    return page;
  }
  ByteReader reader(decompress(body, header.decompressed_bytes));
  if (header.kind == PageHeader::Kind::kDataV1) {
    page.repetition = take_v1_levels(reader, leaf_.max_repetition, header.repetition_encoding);
    page.definition = take_v1_levels(reader, leaf_.max_definition, header.definition_encoding);
  }
  page.values = reader.rest();
  return page;
}

bool PageOpener::opens_starts(int codec) {
  return codec == arrow::Compression::SNAPPY || codec == arrow::Compression::UNCOMPRESSED;
}

std::optional<Page> PageOpener::open_start(const PageHeader& header, Bytes start) try {
  if (codec_) {
    const auto out = room_for(std::min<int64_t>(header.decompressed_bytes, 8 * std::ssize(start)));
    start = out.first(decompress_snappy_start(start, out));
  }
  ByteReader reader(start);
  Page page{.header = header};
  page.repetition = take_v1_levels(reader, leaf_.max_repetition, header.repetition_encoding);
  page.definition = take_v1_levels(reader, leaf_.max_definition, header.definition_encoding);
  return page;
} catch (const Malformed&) {
  return std::nullopt;
}

std::span<uint8_t> PageOpener::room_for(int64_t size) {
  if (decompressed_.size() < size) {
    decompressed_ = {};
    decompressed_ = workspace_.pool->take(size);
  }
  return decompressed_.bytes().first(size);
}

Bytes PageOpener::decompress(Bytes stored, int64_t size) {
  if (why_no_codec_) throw Malformed(text("its codec is not supported: ", *why_no_codec_));
  if (!codec_) return stored;
  if (size == 0) return stored.first(0);
  const auto out = room_for(size);
  // What is no Snappy goes on to the library, which words the error.
  if (codec_->compression_type() == arrow::Compression::SNAPPY && decompress_snappy(stored, out)) {
    return out;
  }
  const auto written =
      codec_->Decompress(std::ssize(stored), stored.data(), size, decompressed_.data());
  if (!written.ok())
    throw Malformed(text("it cannot be decompressed: ", written.status().message()));
  if (*written != size) {
    throw Malformed(text("it decompresses to ", *written, " bytes, not ", size));
  }
  return out;
}

}  // namespace tokenlane
