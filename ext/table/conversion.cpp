#include "table/conversion.h"

#include <arrow/util/float16.h>

#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <limits>
#include <optional>

#include "support/errors.h"
#include "support/range.h"

namespace tokenlane {
namespace {

using Half = arrow::util::Float16;

// Calls `work` with a value of the leaf's type.
void with_type(const Leaf& leaf, const auto& work) {
  const auto integer = [&]<typename T>(T) {
    leaf.is_unsigned != 0 ? work(std::make_unsigned_t<T>{}) : work(T{});
  };
  const bool is_float = leaf.is_float != 0;
  if (leaf.bits == 1) work(bool{});
  if (leaf.bits == 8) integer(int8_t{});
  if (leaf.bits == 16) is_float ? work(Half{}) : integer(int16_t{});
  if (leaf.bits == 32) is_float ? work(float{}) : integer(int32_t{});
  if (leaf.bits == 64) is_float ? work(double{}) : integer(int64_t{});
}

// Every number is one of these two, with no loss.
Int128 widened(std::integral auto value) { return value; }
double widened(std::floating_point auto value) { return value; }
double widened(Half value) { return value.ToDouble(); }

template <typename To>
std::optional<To> narrowed(Int128 value) {
  if constexpr (std::integral<To>) {
    const auto held = static_cast<To>(value);
    return held == value ? std::optional(held) : std::nullopt;
  } else {
    const To held(static_cast<double>(value));
    const double back = widened(held);
    return std::isfinite(back) && static_cast<Int128>(back) == value ? std::optional(held)
                                                                     : std::nullopt;
  }
}

template <typename To>
std::optional<To> narrowed(double value) {
  if constexpr (std::integral<To>) {
    const bool is_whole = std::abs(value) <= 0x1p64 && value == std::trunc(value);
    return is_whole ? narrowed<To>(static_cast<Int128>(value)) : std::nullopt;
  } else {
    const To held(value);
    return std::isinf(widened(held)) == std::isinf(value) ? std::optional(held) : std::nullopt;
  }
}

std::string written(Int128 value) {
  return value < 0 ? text(static_cast<int64_t>(value)) : text(static_cast<uint64_t>(value));
}

std::string written(double value) {
  std::array<char, 32> digits{};
  char* const first = digits.data();
  return {first,
          std::to_chars(first, first + digits.size(), value, std::chars_format::general).ptr};
}

Int128 rescaled(int64_t time, const Conversion& how, const Conversion::Where& where) {
  int64_t product = 0;
  if (__builtin_mul_overflow(time, how.times, &product)) {
    throw DataError(text(where(), " has the stored time ", time,
                         ", which int64 cannot hold in its unit. Give a longer unit."));
  }
  return (product / how.over) - (product % how.over < 0 ? 1 : 0);
}

[[noreturn]] void refuse(const std::string& value, const Conversion& how,
                         const Conversion::Where& where) {
  throw DataError(text(where(), " has the value ", value, ", which its dtype, ", how.dtype,
                       ", cannot hold. Give a dtype that can, or mend the data."));
}

}  // namespace

void Conversion::apply(const Leaf& from, const uint8_t* values, std::span<const uint8_t> mask,
                       uint8_t* out, const Conversion::Where& where) const {
  const bool rescales = times != over;
  with_type(from, [&]<typename From>(From) {
    with_type(to, [&]<typename To>(To) {
      for (size_t i = 0; i < mask.size(); ++i) {
        if (mask[i] == 0) continue;
        auto value = widened(reinterpret_cast<const From*>(values)[i]);
        if constexpr (std::signed_integral<From> && sizeof(From) >= 4) {  // As times are stored.
          if (rescales) value = rescaled(static_cast<int64_t>(value), *this, where);
        }
        const std::optional<To> held = narrowed<To>(value);
        if (!held) refuse(written(value), *this, where);
        reinterpret_cast<To*>(out)[i] = *held;
      }
    });
  });
}

}  // namespace tokenlane
