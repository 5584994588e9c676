// Masks are often saved as floats. Each is read as the integer that it equals.
#pragma once

#include <arrow/util/float16.h>

#include <cmath>

#include "support/range.h"

namespace tokenlane {

// Stands for a float that equals no integer. No role allows it.
inline constexpr Int128 kNotWhole = Int128{1} << 64;

inline Int128 whole_number(double value) {
  return std::abs(value) < 0x1p63 && value == std::trunc(value)
             ? Int128{static_cast<int64_t>(value)}
             : kNotWhole;
}

inline Int128 whole_number_of_half(uint16_t bits) {
  return whole_number(arrow::util::Float16::FromBits(bits).ToDouble());
}

}  // namespace tokenlane
