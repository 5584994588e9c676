// Floats in columns that are aligned to tokens, where every value is 32 bits of an integer. Masks
// are often saved as floats, and each is read as the integer that it equals. Other floats travel as
// the bits of a float32.
#pragma once

#include <arrow/util/float16.h>

#include <bit>
#include <cmath>

#include "catalog/leaf.h"
#include "support/range.h"

namespace tokenlane {

// Stands for a float that equals no integer. No role allows it.
inline constexpr Int128 kNotWhole = Int128{1} << 64;

inline Int128 whole_number(double value) {
  return std::abs(value) < 0x1p63 && value == std::trunc(value)
             ? Int128{static_cast<int64_t>(value)}
             : kNotWhole;
}

// `bits` are those of one of the leaf's floats, of whichever size.
inline Int128 from_float(uint64_t bits, const Leaf& leaf) {
  auto value = std::bit_cast<double>(bits);
  if (leaf.bits == 16)
    value = arrow::util::Float16::FromBits(static_cast<uint16_t>(bits)).ToDouble();
  if (leaf.bits == 32) value = std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (leaf.is_float == Leaf::kKeptAsFloat) return std::bit_cast<int32_t>(static_cast<float>(value));
  return whole_number(value);
}

}  // namespace tokenlane
