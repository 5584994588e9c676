#include "catalog/alignment.h"

#include <algorithm>

#include "catalog/by_token.h"
#include "catalog/reader.h"

namespace tokenlane {

void refuse_misaligned(Store& store, ChunkRef aligned, Workspace& workspace) {
  const ChunkRef tokens = aligned.in_column(0);
  const std::vector<int64_t> wanted = read_row_lengths(store, tokens, workspace);
  const std::vector<int64_t> found = read_row_lengths(store, aligned, workspace);
  const int64_t width = values_a_token(*aligned.file, aligned.column_number);
  const auto [length, other] = std::ranges::mismatch(
      wanted, found, [&](int64_t count, int64_t values) { return count * width == values; });
  if (length == wanted.end() || other == found.end()) throw misplaced_rows(aligned);
  throw DataError(text(
      aligned.name(), ", row ", aligned.first_row() + (length - wanted.begin()),
      " of the file: it has ", *other, " values, but \"", tokens.column().name, "\" has ", *length,
      ". An extra column needs one value, or a list of one width,", " for each token."));
}

}  // namespace tokenlane
