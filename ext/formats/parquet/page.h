// From a page's stored bytes to its levels and values.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "catalog/index.h"
#include "formats/parquet/page_header.h"
#include "support/workspace.h"

namespace arrow::util {
class Codec;
}

namespace tokenlane {

// Each section is still encoded, and has kBufferPadding readable bytes after it.
struct Page {
  PageHeader header;
  Bytes repetition;
  Bytes definition;
  Bytes values;
};

// The message for a page that is Malformed.
std::string damaged_page(const ChunkRef& chunk, int64_t page_offset, const Malformed& cause);

// Returns `work()`. If that throws Malformed, throws the DataError that names the page.
decltype(auto) blaming_page(const ChunkRef& chunk, int64_t page_offset, const auto& work) try {
  return work();
} catch (const Malformed& cause) {
  throw DataError(damaged_page(chunk, page_offset, cause));
}

// Checks and decompresses the pages of one column chunk. For one thread.
class PageOpener {
 public:
  // `codec` is an arrow::Compression::type.
  PageOpener(Leaf leaf, int codec, Workspace& workspace);
  ~PageOpener();

  // `body` must lie in a Buffer. The page is valid while that is, until the next call. Throws
  // Malformed.
  Page open(const PageHeader& header, Bytes body);

  // Whether the codec can decompress the start of a page without the rest.
  static bool opens_starts(int codec);
  // The levels of a page of version 1, if the `start` of its body has them. No checksum covers
  // them.
  std::optional<Page> open_start(const PageHeader& header, Bytes start);

 private:
  std::span<uint8_t> room_for(int64_t size);
  Bytes decompress(Bytes stored, int64_t size);

  Leaf leaf_;
  Workspace& workspace_;
  std::unique_ptr<arrow::util::Codec> codec_;
  std::optional<std::string> why_no_codec_;  // Told by open(), whose callers name the file.
  Buffer decompressed_;
};

}  // namespace tokenlane
