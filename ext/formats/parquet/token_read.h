// Reading a range of a column of tokens.
#pragma once

#include <memory>

#include "catalog/reader.h"

namespace tokenlane {

// As Reader::read_tokens().
std::unique_ptr<PendingRead<Slice>> read_parquet_tokens(Store& store, const ChunkCache& cache,
                                                        const SliceRequest& request,
                                                        Workspace& workspace);

}  // namespace tokenlane
