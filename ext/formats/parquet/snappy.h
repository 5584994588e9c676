#pragma once

#include <cstdint>
#include <span>

#include "support/byte_reader.h"

namespace tokenlane {

// Decompresses Snappy's block format, or returns false if the bytes are not that, or do not fill
// `out` exactly. Both spans must have kBufferPadding bytes after them, and `out`'s are written.
//
// Tokens compress to short literals between short copies, which is the library's slow path. With
// room to overshoot, each is one move of a fixed size.
[[nodiscard]] bool decompress_snappy(Bytes stored, std::span<uint8_t> out);

// The same for the first bytes of a block. Returns how many bytes of `out` they give.
int64_t decompress_snappy_start(Bytes start, std::span<uint8_t> out);

}  // namespace tokenlane
