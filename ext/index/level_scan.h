// One pass over a chunk's levels: the slow, sure way to its counts.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "format/levels.h"
#include "index/index.h"
#include "support/workspace.h"

namespace tokenlane {

// Counts a chunk's rows and tokens, page after page. Null items count as tokens.
class Tally {
 public:
  explicit Tally(Place start = {}) : place_(start) {}

  // The place of a page that begins with `rows`, which must be the next.
  [[nodiscard]] Place before(const PageRows& rows, int64_t offset) const;
  // Throws Malformed if the page continues a row where none is open.
  void add(const PageRows& rows);
  [[nodiscard]] Place end(int64_t offset) const { return before({}, offset); }

 private:
  Place place_;  // Its `carried` is the length so far of the last row, ended or not.
};

// An item's row in the row group, and its position in that row.
struct RowPosition {
  int64_t row = 0;
  int64_t position = 0;
};

// Finds the items of one page, asked for in rising order.
class RowFinder {
 public:
  RowFinder(const Place& page, const PageRows& rows)
      : rows_(rows), first_row_(page.rows), start_(-page.carried), end_(rows.continued) {}

  RowPosition find(int64_t item);

 private:
  const PageRows& rows_;
  int64_t first_row_;
  int64_t begun_ = 0;  // Rows of this page up to the current one.
  int64_t start_;
  int64_t end_;
};

// `path: column "a", row group 1, row 15 of the file, position 256`, all counted from 0.
std::string describe(const ChunkRef& chunk, RowPosition where);

inline constexpr const char* kNullItem = "a null inside the list. Drop it or fill it in.";

// Throws the DataError for a null item.
[[noreturn]] void refuse_null(const ChunkRef& chunk, RowPosition where);

// Calls `on_page` for each data page, and returns the chunk's end. Throws DataError.
using OnPage = std::function<void(const Place&, const PageRows&)>;
Place scan_levels(Store& store, ChunkRef chunk, Workspace& workspace, const OnPage& on_page);

// Throws DataError unless the pages gave the counts that the index promised.
void check_counts(const ChunkRef& chunk, const Place& found, const Place& promised, bool has_rows);

// The length of every row of the chunk.
std::vector<int64_t> scan_row_lengths(Store& store, ChunkRef chunk, Workspace& workspace);

}  // namespace tokenlane
