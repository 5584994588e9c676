// From opened pages to the cells of a range of rows.
#pragma once

#include <cstdint>

#include "table/cells.h"
#include "table/outline.h"
#include "table/value_reader.h"

namespace tokenlane {

// About how many items so many rows of the chunk have.
int64_t likely_items(const ChunkRef& chunk, int64_t rows);

// Is shown the pages from `from` on, in order. Its methods throw as a ValueReader's do, and
// DataError.
template <typename Held>
class CellDecoder {
 public:
  CellDecoder(ChunkRef chunk, Range rows, const RowPlace& from, Workspace& workspace);

  [[nodiscard]] bool has_all() const { return outline_.rows_begun() > rows_.end; }
  // A dictionary may be far larger than the rows wanted, so it is opened only once it is needed.
  [[nodiscard]] bool lacks_dictionary_for(const PageHeader& header) const {
    return !has_dictionary_ && uses_dictionary(header);
  }

  void set_dictionary(const Page& page);
  void add_page(const Page& page);
  Cells finish() &&;

 private:
  void reserve(int64_t items);

  ChunkRef chunk_;
  Range rows_;
  Workspace& workspace_;
  Outline outline_;
  ValueReader<Held> reader_;
  bool has_dictionary_ = false;
  Buffer values_;
  int64_t decoded_ = 0;
};

}  // namespace tokenlane
