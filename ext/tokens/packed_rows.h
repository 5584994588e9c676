#pragma once

#include <cstdint>

#include "tokens/blocks.h"

namespace tokenlane {

// Whether every row has `length` tokens, as far as the index and the first rows show. It reads
// those only if each row group's counts fit.
bool rows_are_packed(const Blocks& blocks, int64_t length, Workspace& workspace);

}  // namespace tokenlane
