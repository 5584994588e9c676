// The order backwards: from a row to the sequences that hold it.
#pragma once

#include <cstdint>
#include <vector>

#include "prefetch/order.h"
#include "tokens/blocks.h"

namespace tokenlane {

// Those of the first `sequences` that hold any of a file's row, in rising order. Reads only the
// blocks that the row is in. `source_number` is the source's in the order.
std::vector<int64_t> find_row(const Order& order, int32_t source_number, const Blocks& blocks,
                              int64_t file, int64_t row, int64_t sequences, int64_t lookahead,
                              Workspace& workspace);

}  // namespace tokenlane
