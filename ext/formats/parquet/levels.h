// A page's levels as row lengths. They are read as runs, so the work goes with the number of rows
// and not with the number of tokens.
#pragma once

#include <cstdint>
#include <vector>

#include "catalog/leaf.h"
#include "formats/parquet/page.h"

namespace tokenlane {

// The rows of one page of a list column. A row of lists counts as one list of all their items, and
// an empty one among them as a null item.
struct PageRows {
  // The items, nulls included, that belong to a row begun on an earlier page.
  int32_t continued = 0;
  // The items on this page of each row that begins on it; 0 for an empty or null row.
  std::vector<int32_t> lengths;
  int64_t items = 0;
  int64_t documents = 0;
  // Which of the page's items are null, in order; only the first kMaxNullsListed.
  std::vector<int32_t> nulls;
  int64_t null_count = 0;
  int32_t inner_width = 0;  // Of the rows' lists: 0 if it has none whole, and -1 if they differ.

  static constexpr size_t kMaxNullsListed = 1 << 20;
};

// Fills `rows`, whose memory it reuses. Throws Malformed, also if more than `max_rows` begin here.
void read_levels(const Page& page, const Leaf& leaf, int64_t max_rows, PageRows& rows);

// Whether repetition levels start with a new row. A few bytes of them are enough.
bool starts_with_row(Bytes repetition, const Leaf& leaf);

}  // namespace tokenlane
