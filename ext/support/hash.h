// XXH3, from the copy of xxHash among Arrow's headers. Checkpoints and sidecars store its values.
#pragma once

#define XXH_INLINE_ALL
#include <arrow/vendored/xxhash.h>

#include <cstdint>
#include <span>

namespace tokenlane {

inline uint64_t hash_bytes(std::span<const uint8_t> bytes, uint64_t seed = 0) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace tokenlane
