#include "index/alignment.h"

#include <algorithm>

#include "index/level_scan.h"

namespace tokenlane {

void refuse_misaligned(Store& store, ChunkRef aligned, Workspace& workspace) {
  const ChunkRef tokens = aligned.in_column(0);
  const std::vector<int64_t> wanted = scan_row_lengths(store, tokens, workspace);
  const std::vector<int64_t> found = scan_row_lengths(store, aligned, workspace);
  const auto [length, other] = std::ranges::mismatch(wanted, found);
  if (length == wanted.end() || other == found.end()) {
    throw DataError(text(aligned.name(), ": its pages do not hold what its page index says.",
                         " Restore the file or write it again."));
  }
  throw DataError(text(aligned.name(), ", row ", aligned.first_row() + (length - wanted.begin()),
                       " of the file: it has ", *other, " values, but \"", tokens.column().name,
                       "\" has ", *length, ". An extra column needs one value for each token."));
}

}  // namespace tokenlane
