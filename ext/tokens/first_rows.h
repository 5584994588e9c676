// What a look at a source's first rows suggests. It serves warnings, never the order.
#pragma once

#include <cstdint>

#include "tokens/blocks.h"

namespace tokenlane {

// Whether every row has `length` tokens, as far as the index and the first rows show. It reads
// those only if each row group's counts fit.
bool rows_are_packed(const Blocks& blocks, int64_t length, Workspace& workspace);

// Whether `id` already stands between most of the first documents, at their ends or their starts.
bool documents_are_parted_by(const Blocks& blocks, int32_t id, Workspace& workspace);

// What a column has for the first tokens.
std::vector<int32_t> first_values(const Blocks& blocks, int32_t column, Workspace& workspace);

// Where in its row each of those lies.
std::vector<int32_t> first_positions(const Blocks& blocks, Workspace& workspace);

}  // namespace tokenlane
