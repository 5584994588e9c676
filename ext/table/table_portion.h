// Reading a portion of a table's rows.
#pragma once

#include <memory>
#include <vector>

#include "prefetch/packer.h"
#include "table/shape.h"
#include "table/table.h"

namespace tokenlane {

struct TablePortion final : Contents {
  Range line;
  std::vector<Cells> columns;  // Their rows are those of `line`, in its order, cut to shape.
};

// `shapes` has one for each of the table's columns.
int64_t table_portion_bytes(const Table& table, const std::vector<Shape>& shapes,
                            const Portion& portion);

// All that is passed by reference, but for the portion, must outlive the result. `kept` is where
// whole chunks are kept, or null.
std::unique_ptr<Fetched> fetch_table_portion(const Table& table, const ChunkCache* kept,
                                             const std::vector<Shape>& shapes, const Ring& ring,
                                             const Portion& portion, Workspace& workspace);

}  // namespace tokenlane
