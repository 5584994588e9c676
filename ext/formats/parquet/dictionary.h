// From a page of dictionary indices to its values, for tokens and tables alike.
#pragma once

#include <cstdint>

#include "simd/loops.h"
#include "support/range.h"

namespace tokenlane {

// A chunk's dictionary, decoded. T is uint16_t, int32_t or int64_t.
template <typename T>
struct Dictionary {
  const T* entries = nullptr;  // In a Buffer, since the loops read past the end.
  uint32_t size = 0;
  bool is_identity = false;  // The entries are 0, 1, 2, ..., as `tokenlane tokenize` writes them.

  // Writes the `wanted` values of a page, each at its distance from the first. Those ranges are in
  // rising order. Returns false if an index lies outside the dictionary. Throws Malformed.
  [[nodiscard]] bool look_up(Bytes page_values, std::span<const Range> wanted, const Loops& loops,
                             T* out) const;
};

}  // namespace tokenlane
