// Reading a window of a table's rows.
#pragma once

#include <memory>
#include <vector>

#include "pack/packer.h"
#include "table/cells.h"
#include "table/kept_pages.h"
#include "table/table.h"

namespace tokenlane {

struct TableWindow final : Contents {
  Range line;
  std::vector<Cells> columns;  // Their rows are those of `line`, in its order, cut to shape.
};

// `shapes` has one for each of the table's columns.
int64_t table_window_bytes(const Table& table, const std::vector<Shape>& shapes,
                           const Window& window);

// All that is passed by reference, but for the window, must outlive the result. `kept` may be null.
std::unique_ptr<Fetched> fetch_table_window(const Table& table, KeptPages* kept,
                                            const std::vector<Shape>& shapes, const Ring& ring,
                                            const Window& window, Workspace& workspace);

}  // namespace tokenlane
