#pragma once

#include <cstdint>

namespace tokenlane {

// How one file stores a column's values: the leaf of its schema.
struct Leaf {
  int32_t physical_type = 0;  // A parquet::Type::type.
  int16_t max_repetition = 0;
  int16_t max_definition = 0;
  // From this definition level up the list has an item here; below it the row is empty or null.
  int16_t item_definition = 0;
  uint8_t is_unsigned = 0;
  uint8_t bits = 0;  // Of the logical type: 1 for a boolean.
};

}  // namespace tokenlane
