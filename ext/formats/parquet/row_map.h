// The page maps of a table's chunks. They count only rows, so the file's offset index or the page
// headers mostly give them. `carried` is 1 where a row runs into a page, whatever its length.
#pragma once

#include <cstdint>

#include "catalog/cells.h"
#include "formats/parquet/page_header.h"
#include "formats/parquet/page_map.h"

namespace tokenlane {

// Returns the rows that begin on the page at `point`, and sets its `carried`. Throws Malformed.
int64_t count_rows(Bytes repetition, const PageHeader& header, const Leaf& leaf, SeekPoint& point);

// The error for a chunk whose pages have more or fewer rows than the file says.
DataError miscounted_rows(const ChunkRef& chunk);

// Builds the chunk's page map if it is needed and not known.
Extent locate_rows(Store& store, const ChunkCache& cache, const CellRequest& request,
                   Workspace& workspace);

}  // namespace tokenlane
