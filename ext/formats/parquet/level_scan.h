// One pass over a chunk's levels: the slow, sure way to its counts.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "catalog/reader.h"
#include "formats/parquet/levels.h"
#include "support/workspace.h"

namespace tokenlane {

// Counts a chunk's rows and tokens, page after page. Null items count as tokens.
class Tally {
 public:
  explicit Tally(SeekPoint start = {}) : point_(start) {}

  // The seek point of a page that begins with `rows`, which must be the next.
  [[nodiscard]] SeekPoint before(const PageRows& rows, int64_t offset) const;
  // Throws Malformed if the page continues a row where none is open.
  void add(const PageRows& rows);
  [[nodiscard]] SeekPoint end(int64_t offset) const { return before({}, offset); }

 private:
  SeekPoint point_;  // Its `carried` is the length so far of the last row, ended or not.
};

// Finds the items of one page, asked for in rising order.
class RowFinder {
 public:
  RowFinder(const SeekPoint& page, const PageRows& rows)
      : rows_(rows), first_row_(page.rows), start_(-page.carried), end_(rows.continued) {}

  RowPosition find(int64_t item);

 private:
  const PageRows& rows_;
  int64_t first_row_;
  int64_t begun_ = 0;  // Rows of this page up to the current one.
  int64_t start_;
  int64_t end_;
};

// Throws the DataError for a null item.
[[noreturn]] void refuse_null(const ChunkRef& chunk, RowPosition where);

// Calls `on_page` for each data page, and returns the chunk's end. Throws DataError.
using OnPage = std::function<void(const SeekPoint&, const PageRows&)>;
SeekPoint scan_levels(Store& store, ChunkRef chunk, Workspace& workspace, const OnPage& on_page);

// Throws DataError unless the pages gave the counts that the index promised.
void check_counts(const ChunkRef& chunk, const SeekPoint& found, const SeekPoint& promised,
                  bool has_rows);

// As Reader::scan_lengths().
void scan_row_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                      const OnLengths& on_lengths);

}  // namespace tokenlane
