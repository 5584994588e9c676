// From the levels of pages to the lists and nulls of a range of rows.
#pragma once

#include <cstdint>
#include <vector>

#include "catalog/cells.h"
#include "formats/parquet/page.h"
#include "formats/parquet/row_map.h"

namespace tokenlane {

// Is shown the pages of an extent in order. low_levels.h says what a slot is.
class ListBuilder {
 public:
  // The values of one page, which has none for a null.
  struct Values {
    int64_t count = 0;
    Range wanted;
  };

  ListBuilder(const Leaf& leaf, Range rows, const SeekPoint& from);

  // Throws Malformed.
  Values add_page(const Page& page);

  // Once this is past the range's end, no later page has anything of it.
  [[nodiscard]] int64_t rows_begun() const { return rows_begun_; }
  // The range's items so far, nulls included.
  [[nodiscard]] int64_t items() const { return items_; }

  // `cells.values` holds the wanted values with no gaps, and has room for all items. This adds the
  // rest, and moves each value to its item's position.
  void finish(Cells& cells, BufferPool& pool) &&;

 private:
  struct Low {
    int32_t slot;
    int32_t level;
  };

  Range find_slots(const Page& page);
  void add_slots(Range slots);

  Leaf leaf_;
  Range rows_;
  int64_t rows_begun_;
  bool must_begin_row_;
  int64_t items_ = 0;
  std::vector<std::vector<int32_t>> offsets_;
  std::vector<int32_t> nulls_;  // Which items.
  // The low levels among the current page's wanted slots.
  std::vector<Low> starts_;
  std::vector<Low> gaps_;
};

}  // namespace tokenlane
