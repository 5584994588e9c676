// The records of a sidecar, as bytes. Decoding throws Malformed for any that the rest of the code
// could not safely use.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "catalog/index.h"
#include "support/byte_reader.h"

namespace tokenlane {

inline constexpr uint64_t kSidecarVersion = 3;

// The first record.
struct SidecarContents {
  std::vector<std::string> columns;
  uint64_t files = 0;
};

std::vector<uint8_t> encode_contents(const SidecarContents& contents);
SidecarContents decode_contents(Bytes record);

std::vector<uint8_t> encode_file(const IndexedFile& file);
IndexedFile decode_file(Bytes record, size_t columns, uint64_t version);

}  // namespace tokenlane
