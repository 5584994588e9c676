// Finding what is wrong with a chunk's pages, with Arrow's decoders.
#pragma once

#include "catalog/faults.h"
#include "support/workspace.h"

namespace tokenlane {

// As Reader::find_faults().
void inspect_pages(Store& store, ChunkRef chunk, Range allowed, Workspace& workspace,
                   const OnFault& report);

}  // namespace tokenlane
