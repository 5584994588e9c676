#include "catalog/faults.h"

#include <limits>

#include "catalog/floats.h"
#include "support/limits.h"

namespace tokenlane {

Fault fault_at(const ChunkRef& chunk, RowPosition where, const std::string& cause) {
  const int64_t row = chunk.first_row() + where.row;
  return {text(chunk.name(), ", row ", row, " of the file, position ", where.position, ": ", cause),
          chunk.row_group, row, where.position};
}

Range allowed_values(Role role) {
  return {role == Role::kTokens ? 0 : std::numeric_limits<int32_t>::min(), kMaxTokenId + 1};
}

std::string why_not_allowed(Int128 value, Range allowed, Role role) {
  if (value == kNotWhole) {
    return "the value is not a whole number. A mask holds 0 or 1 for each token, and no weights.";
  }
  const std::string number =
      value < 0 ? text(static_cast<int64_t>(value)) : text(static_cast<uint64_t>(value));
  if (role != Role::kTokens)
    return text("the value ", number, " does not fit in int32. Correct it.");
  if (value < 0) {
    return text("the id ", number, " is negative. If ids overflowed a narrow type such as int16,",
                " write them again; if these are labels, name the tokens with column= and pass",
                " this one in extra_columns=.");
  }
  return text("the id ", number, " is over the largest allowed, ", allowed.end - 1,
              ". Check the column and the tokenizer.");
}

DataError misplaced_rows(const ChunkRef& chunk) {
  return DataError{text(chunk.name(), ": its rows are not where the file's metadata says. Restore",
                        " the file or write it again.")};
}

DataError uneven_lists(const std::string& place) {
  return DataError{text(place,
                        ": its inner lists are not all of one width, with one for each token.",
                        " Fill the shorter ones out.")};
}

DataError too_many_tokens(const ChunkRef& chunk, int64_t tokens) {
  return DataError{text(chunk.name(), ": rows that are read together hold ", tokens,
                        " tokens, over the limit of ", kMaxSliceTokens,
                        ". Split those rows; in a file",
                        " that stores no boundaries, ends_with= does.")};
}

}  // namespace tokenlane
