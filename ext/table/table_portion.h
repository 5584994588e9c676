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

struct TableLot;

// Where a row of a batch lies.
struct TableRow {
  const TableLot* lot;
  int64_t number;
};

struct TableLot final : Contents {
  const IndexedFile* file = nullptr;
  std::vector<Cells> columns;  // Their rows are those of the takes, cut to shape.
  int64_t first = 0;           // Where the first lies on the line.
  // How far after it each lies. Empty if the line has no gap.
  LargeVector<int32_t> offsets;
  mutable std::atomic<size_t> next_row = 0;  // A good guess, since rows are used in order.

  [[nodiscard]] TableRow row_at(int64_t at) const {
    if (offsets.empty()) return {this, at - first};
    size_t row = next_row.load(std::memory_order_relaxed);
    if (row >= offsets.size() || offsets[row] != at - first) {
      row = std::ranges::lower_bound(offsets, at - first) - offsets.begin();
    }
    next_row.store(row + 1, std::memory_order_relaxed);
    return {this, static_cast<int64_t>(row)};
  }
};

// Of so many rows of a row group. `shapes` has one for each of the table's columns.
int64_t table_lot_bytes(const ChunkRef& first, const std::vector<Shape>& shapes, int64_t rows);

// All that is passed by reference must outlive the result. `kept` is where whole chunks are kept,
// or null. `block` has the rows of the units that the portion needs.
std::unique_ptr<Fetched> fetch_table_portion(const Table& table, const ChunkCache* kept,
                                             const std::vector<Shape>& shapes,
                                             const RowBlock& block, Portion& portion,
                                             Workspace& workspace);

}  // namespace tokenlane
