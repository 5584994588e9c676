// Page headers are parsed here, not by parquet::PageReader, which shows neither where a page lies
// nor its checksum. Page maps need the first; checking the second at memory speed needs the other.
#pragma once

#include <cstdint>
#include <optional>

#include "support/byte_reader.h"

namespace tokenlane {

struct PageHeader {
  enum class Kind : uint8_t { kDataV1, kDataV2, kDictionary, kOther };

  Kind kind = Kind::kOther;
  int32_t header_bytes = 0;
  int32_t stored_bytes = 0;  // The body, which follows the header.
  int32_t decompressed_bytes = 0;
  std::optional<uint32_t> checksum;
  int32_t values = 0;    // In a data page, empty rows and nulls count too.
  int32_t encoding = 0;  // A parquet::Encoding::type.
  std::optional<int64_t> nulls;

  // Version 1 only.
  int32_t repetition_encoding = 0;
  int32_t definition_encoding = 0;

  // Version 2 only. Its levels come first in the body, and are never compressed.
  int32_t rows = 0;
  int32_t repetition_bytes = 0;
  int32_t definition_bytes = 0;
  bool compressed = true;

  [[nodiscard]] bool is_data() const { return kind == Kind::kDataV1 || kind == Kind::kDataV2; }
  [[nodiscard]] bool has_values() const { return is_data() && values > 0; }
  [[nodiscard]] int64_t total_bytes() const { return int64_t{header_bytes} + stored_bytes; }
};

bool uses_dictionary(const PageHeader& header);

// The header at the front of `bytes`, its sizes within the limits. Throws Malformed, or EndOfBytes
// if it is cut short.
PageHeader parse_page_header(Bytes bytes);

}  // namespace tokenlane
