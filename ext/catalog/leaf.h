#pragma once

#include <cstdint>

namespace tokenlane {

// What a column is wanted for, which decides what it may hold.
enum class Role : uint8_t {
  kTokens,  // A list of integers from 0 to 2^31 - 1.
  // For each token a 32-bit integer, a float or a boolean, or a list of those of one width.
  kAligned,
  // Numbers or booleans: alone, in lists, or in lists of lists. Its chunks count every row as a
  // document and every level as a token, so that no value is read to index them.
  kTable,
};

// The type of a column's innermost values in one file. The physical type and the definition levels
// are Parquet's, and other readers leave them at 0.
struct Leaf {
  static constexpr uint8_t kKeptAsFloat = 2;  // As `is_float`: see floats.h.

  int32_t physical_type = 0;   // A parquet::Type::type.
  int16_t max_repetition = 0;  // How many lists lie round a value.
  int16_t max_definition = 0;
  // From this definition level up the list has an item here; below it the row is empty or null.
  int16_t item_definition = 0;
  uint8_t is_unsigned = 0;
  uint8_t bits = 0;  // Of the logical type: 1 for a boolean.
  // For lists of lists: as `item_definition`, of the outer list.
  int16_t outer_definition = 0;
  uint8_t is_float = 0;
  Role role =
      Role::kTokens;  // What it was indexed for. An entry of the index serves no other role.
};

}  // namespace tokenlane
