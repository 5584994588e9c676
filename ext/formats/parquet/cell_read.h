// Reading some rows of one column of a table.
#pragma once

#include <memory>

#include "catalog/reader.h"

namespace tokenlane {

// As Reader::read_cells().
std::unique_ptr<PendingRead<Cells>> read_parquet_cells(Store& store, const ChunkCache& cache,
                                                       const CellRequest& request,
                                                       Workspace& workspace);

}  // namespace tokenlane
