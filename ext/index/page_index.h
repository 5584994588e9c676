// Parquet's own page index, which newer writers put near the footer.
#pragma once

#include <optional>
#include <vector>

#include "index/index.h"
#include "support/workspace.h"

namespace tokenlane {

// The place of each data page, if the chunk has a page index with level histograms that add up to
// the chunk's counts. Pages that have an index always begin with a row.
std::optional<std::vector<Place>> places_from_page_index(Store& store, ChunkRef chunk,
                                                         const Workspace& workspace);

}  // namespace tokenlane
