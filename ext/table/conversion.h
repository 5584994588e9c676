// Giving a column's numbers another type, or its times another unit.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "catalog/leaf.h"

namespace tokenlane {

struct Conversion {
  using Where = std::function<std::string()>;

  Leaf to;
  std::string dtype;  // Its name, for people.
  // A time is multiplied by the first, and then divided by the second, rounding down.
  int64_t times = 1;
  int64_t over = 1;

  // Writes the `values` at which `mask` is set, and leaves the others. A float may be rounded to a
  // finite one. For any other value that would change, throws a DataError that begins with `where`.
  void apply(const Leaf& from, const uint8_t* values, std::span<const uint8_t> mask, uint8_t* out,
             const Where& where) const;
};

}  // namespace tokenlane
