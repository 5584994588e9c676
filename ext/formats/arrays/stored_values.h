// Integers as files store them, one after another, and their conversion to tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "catalog/slice.h"

namespace tokenlane {

// A list of integers of so many bits, or of booleans with 1.
inline Leaf list_of(int bits, bool is_unsigned) {
  return {.max_repetition = 1,
          .is_unsigned = static_cast<uint8_t>(is_unsigned),
          .bits = static_cast<uint8_t>(bits)};
}

inline Leaf list_of_floats(int bits) {
  return {.max_repetition = 1, .bits = static_cast<uint8_t>(bits), .is_float = 1};
}

// The bytes that one value takes. A boolean takes one.
inline int64_t width_of(const Leaf& leaf) { return std::max(leaf.bits / 8, 1); }

// "uint16", "int64", "bool"
std::string type_name(const Leaf& leaf);

// Calls `work` with a zero of the C++ type that holds a stored integer.
decltype(auto) with_stored_type(const Leaf& leaf, const auto& work) {
  const bool is_unsigned = leaf.is_unsigned != 0;
  switch (width_of(leaf)) {
    case 1:
      return is_unsigned ? work(uint8_t{}) : work(int8_t{});
    case 2:
      return is_unsigned ? work(uint16_t{}) : work(int16_t{});
    case 4:
      return is_unsigned ? work(uint32_t{}) : work(int32_t{});
    default:
      return is_unsigned ? work(uint64_t{}) : work(int64_t{});
  }
}

// A float gives what from_float() makes of it.
Int128 value_at(const Buffer& stored, const Leaf& leaf, int64_t index);

// The first of the values at `indices` that is not `allowed`.
std::optional<int64_t> first_outside(const Buffer& stored, const Leaf& leaf, Range indices,
                                     Range allowed);

// All the values, in 16 bits if `try_narrow` and they fit. It may take the buffer for that. Gives
// nothing, and leaves the buffer, if one is not allowed in the leaf's role.
std::optional<Values> convert(Buffer& stored, const Leaf& leaf, bool try_narrow, BufferPool& pool);

}  // namespace tokenlane
