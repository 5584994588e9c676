// From opened pages to the cells of a range of rows.
#pragma once

#include <cstdint>

#include "catalog/cells.h"
#include "formats/parquet/fetched_pages.h"
#include "formats/parquet/list_builder.h"
#include "formats/parquet/number_decoder.h"

namespace tokenlane {

// About how many items so many rows of the chunk have.
int64_t likely_items(const ChunkRef& chunk, int64_t rows);

// Is shown the pages from `from` on, in order. Its methods throw as a NumberDecoder's do, and
// DataError.
template <typename Held>
class CellDecoder final : public PageSink {
 public:
  CellDecoder(ChunkRef chunk, Range rows, const SeekPoint& from, Workspace& workspace);

  void set_dictionary(const Page& page) override { decoder_.set_dictionary(page); }
  bool add_page(const Page& page, int64_t offset) override;
  Cells finish() &&;

 private:
  void reserve(int64_t items);

  ChunkRef chunk_;
  Range rows_;
  Workspace& workspace_;
  ListBuilder lists_;
  NumberDecoder<Held> decoder_;
  Buffer values_;
  int64_t decoded_ = 0;
};

}  // namespace tokenlane
