// Where a batch's documents begin, and the padding between them.
#pragma once

#include <optional>

#include "items/finished_batch.h"

namespace tokenlane {

struct IntervalRules {
  // The aligned column of a stored attention_mask. It is 0 at padding, and may number documents.
  std::optional<int32_t> mask;
  std::optional<int32_t> eod;  // An id that ends a document wherever it stands.
  int32_t piece_multiple = 1;
};

// Sets the batch's intervals.
void find_intervals(FinishedBatch& batch, const IntervalRules& rules);

// Moves each interval to a multiple of `multiple`, and pads it up to the next. The packing has kept
// the room. Throws ConfigError if the rules have cut its pieces further.
void pad_intervals(FinishedBatch& batch, int32_t multiple, const PackOptions& options);

}  // namespace tokenlane
