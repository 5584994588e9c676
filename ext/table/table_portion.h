// Reading a portion of a table's rows.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "prefetch/packer.h"
#include "table/shape.h"
#include "table/table.h"

namespace tokenlane {

struct TableLot final : Contents {
  std::vector<Cells> columns;  // Their rows are those of the takes, cut to shape.
  int64_t first = 0;           // Where the first lies on the line.
  // How far after it each lies. Empty if the line has no gap.
  LargeVector<int32_t> offsets;
  mutable std::atomic<size_t> next_row = 0;  // A good guess, since rows are used in order.

  [[nodiscard]] int64_t row_at(int64_t at) const {
    if (offsets.empty()) return at - first;
    size_t row = next_row.load(std::memory_order_relaxed);
    if (row >= offsets.size() || offsets[row] != at - first) {
      row = std::ranges::lower_bound(offsets, at - first) - offsets.begin();
    }
    next_row.store(row + 1, std::memory_order_relaxed);
    return static_cast<int64_t>(row);
  }
};

// Of so many of a block's rows. `shapes` has one for each of the table's columns.
int64_t table_lot_bytes(const Table& table, const std::vector<Shape>& shapes, int64_t block,
                        int64_t rows);

// All that is passed by reference must outlive the result. `kept` is where whole chunks are kept,
// or null.
std::unique_ptr<Fetched> fetch_table_portion(const Table& table, const ChunkCache* kept,
                                             const std::vector<Shape>& shapes, Portion& portion,
                                             Workspace& workspace);

}  // namespace tokenlane
