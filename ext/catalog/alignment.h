#pragma once

#include "catalog/index.h"
#include "support/workspace.h"

namespace tokenlane {

// Throws the DataError that names the first row in which `aligned` is not as long as the tokens.
[[noreturn]] void refuse_misaligned(Store& store, ChunkRef aligned, Workspace& workspace);

}  // namespace tokenlane
