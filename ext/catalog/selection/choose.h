// The two ways to say what is chosen of a file.
#pragma once

#include <cstdint>
#include <span>

#include "catalog/reader.h"
#include "catalog/selection/runs.h"

namespace tokenlane {

// Row by row. Of the `lengths[i]` tokens of row i, `kept[i]` are chosen, after the first
// `padding[i]`. With no `padding`, that is 0.
Choice choose_rows(const IndexedFile& file, std::span<const int64_t> lengths,
                   std::span<const int64_t> kept, std::span<const int64_t> padding);

// By ranges of the file's documents, in rising order. It reads a little at each end of a range.
Choice choose_documents(Store& store, const IndexedFile& file, std::span<const Range> documents,
                        Workspace& workspace);

}  // namespace tokenlane
