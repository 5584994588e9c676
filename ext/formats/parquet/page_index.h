// Parquet's own page index, which newer writers put near the footer.
#pragma once

#include <bit>
#include <optional>
#include <vector>

#include "catalog/index.h"
#include "support/workspace.h"

namespace tokenlane {

// Where a chunk's page index lies in the file; empty if there is none. A column's notes hold one
// for each chunk, or none where all its chunks are small.
struct PageIndex {
  Range offsets;
  Range counts;
};

inline PageIndex page_index_of(const ChunkRef& chunk) {
  const std::vector<Note>& notes = chunk.column().notes;
  return notes.empty() ? PageIndex{} : std::bit_cast<PageIndex>(notes[chunk.row_group]);
}

// The seek point of each data page, if the chunk has a page index with level histograms that add up
// to the chunk's counts. Pages that have an index always begin with a row.
std::optional<std::vector<SeekPoint>> points_from_page_index(Store& store, ChunkRef chunk,
                                                             const Workspace& workspace);

}  // namespace tokenlane
