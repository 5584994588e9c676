// What can be wrong with a chunk's values, in the same words for every format.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "catalog/index.h"
#include "support/errors.h"

namespace tokenlane {

// One thing that `tokenlane verify` finds wrong.
struct Fault {
  std::string message;
  int32_t row_group = -1;
  int64_t row = -1;  // In the file. It and the next are -1 where the fault is not in one row.
  int64_t position = -1;
};
using OnFault = std::function<void(Fault)>;

// An item's row in the row group, and its position in that row.
struct RowPosition {
  int64_t row = 0;
  int64_t position = 0;
};

// `path: column "a", row group 1, row 15 of the file, position 256: cause`, all counted from 0.
Fault fault_at(const ChunkRef& chunk, RowPosition where, const std::string& cause);

Range allowed_values(Role role);

// Causes, such as "the id -100 is negative. …"
std::string why_not_allowed(Int128 value, Range allowed, Role role);
inline constexpr const char* kNullItem = "a null inside the list. Drop it or fill it in.";

// For a chunk whose rows, once read, contradict the file's own account of where they lie.
DataError misplaced_rows(const ChunkRef& chunk);
DataError uneven_lists(const std::string& place);
// For a range with more than kMaxSliceTokens.
DataError too_many_tokens(const ChunkRef& chunk, int64_t tokens);

}  // namespace tokenlane
