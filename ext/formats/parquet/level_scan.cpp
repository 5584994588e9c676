#include "formats/parquet/level_scan.h"

#include "formats/parquet/page_stream.h"

namespace tokenlane {

SeekPoint Tally::before(const PageRows& rows, int64_t offset) const {
  SeekPoint point = point_;
  point.offset = offset;
  if (rows.continued == 0) point.carried = 0;
  return point;
}

void Tally::add(const PageRows& rows) {
  if (rows.continued > 0 && point_.carried == 0) {
    throw Malformed("it continues a row that never began");
  }
  point_.tokens += rows.items;
  point_.documents += rows.documents;
  point_.rows += std::ssize(rows.lengths);
  point_.carried = rows.lengths.empty() ? point_.carried + rows.continued : rows.lengths.back();
}

RowPosition RowFinder::find(int64_t item) {
  while (item >= end_) {
    start_ = end_;
    end_ += rows_.lengths[begun_++];
  }
  return {first_row_ + begun_ - 1, item - start_};
}

void refuse_null(const ChunkRef& chunk, RowPosition where) {
  throw DataError(fault_at(chunk, where, kNullItem).message);
}

SeekPoint scan_levels(Store& store, ChunkRef chunk, Workspace& workspace, const OnPage& on_page) {
  Tally tally;
  PageRows rows;
  for_each_page(store, chunk, PageStream::kWholePages, workspace, [&](PageStream& pages) {
    read_levels(pages.open(), chunk.column().leaf, chunk.chunk().rows, rows);
    const SeekPoint point = tally.before(rows, pages.offset());
    tally.add(rows);
    on_page(point, rows);
    return true;
  });
  return tally.end(chunk.bytes().end);
}

void check_counts(const ChunkRef& chunk, const SeekPoint& found, const SeekPoint& promised,
                  bool has_rows) {
  const auto check = [&](int64_t SeekPoint::* count, const char* what) {
    if (found.*count == promised.*count) return;
    throw DataError(text(chunk.name(), ": its pages up to byte ", promised.offset, " hold ",
                         found.*count, " ", what, ", but the file's metadata says ",
                         promised.*count, ". The file is damaged, or its writer miscounts;",
                         " `tokenlane verify` tells more. Write it again, with pyarrow for one."));
  };
  check(&SeekPoint::tokens, "tokens");
  if (!has_rows) return;
  check(&SeekPoint::rows, "rows");
  check(&SeekPoint::documents, "documents");
}

void scan_row_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                      const OnLengths& on_lengths) {
  std::vector<int64_t> held;  // The last of them may go on in the next page.
  const SeekPoint end =
      scan_levels(store, chunk, workspace, [&](const SeekPoint&, const PageRows& rows) {
        if (rows.continued > 0) held.back() += rows.continued;
        if (rows.lengths.empty()) return;
        on_lengths(held);
        held.assign(rows.lengths.begin(), rows.lengths.end());
      });
  check_counts(chunk, end, chunk.end(), true);
  on_lengths(held);
}

}  // namespace tokenlane
