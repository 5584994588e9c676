#include "index/level_scan.h"

#include "index/page_stream.h"

namespace tokenlane {

Place Tally::before(const PageRows& rows, int64_t offset) const {
  Place place = place_;
  place.offset = offset;
  if (rows.continued == 0) place.carried = 0;
  return place;
}

void Tally::add(const PageRows& rows) {
  if (rows.continued > 0 && place_.carried == 0) {
    throw Malformed("it continues a row that never began");
  }
  place_.tokens += rows.items;
  place_.documents += rows.documents;
  place_.rows += std::ssize(rows.lengths);
  place_.carried = rows.lengths.empty() ? place_.carried + rows.continued : rows.lengths.back();
}

RowPosition RowFinder::find(int64_t item) {
  while (item >= end_) {
    start_ = end_;
    end_ += rows_.lengths[begun_++];
  }
  return {first_row_ + begun_ - 1, item - start_};
}

std::string describe(const ChunkRef& chunk, RowPosition where) {
  return text(chunk.name(), ", row ", chunk.first_row() + where.row, " of the file, position ",
              where.position);
}

void refuse_null(const ChunkRef& chunk, RowPosition where) {
  throw DataError(text(describe(chunk, where), ": ", kNullItem));
}

Place scan_levels(Store& store, ChunkRef chunk, Workspace& workspace, const OnPage& on_page) {
  PageStream pages(store, chunk, PageStream::kWholePages, workspace);
  Tally tally;
  PageRows rows;
  try {
    while (pages.next()) {
      if (!pages.header().is_data() || pages.header().values == 0) continue;
      read_levels(pages.open(), chunk.column().leaf, chunk.chunk().rows, rows);
      const Place place = tally.before(rows, pages.offset());
      tally.add(rows);
      on_page(place, rows);
    }
  } catch (const Malformed& cause) {
    throw DataError(chunk.damage(pages.offset(), cause));
  }
  return tally.end(chunk.bytes().end);
}

void check_counts(const ChunkRef& chunk, const Place& found, const Place& promised, bool has_rows) {
  const auto check = [&](int64_t Place::* count, const char* what) {
    if (found.*count == promised.*count) return;
    throw DataError(text(chunk.name(), ": its pages up to byte ", promised.offset, " hold ",
                         found.*count, " ", what, ", but the file's metadata says ",
                         promised.*count, ". The file is damaged, or its writer miscounts;",
                         " `tokenlane verify` tells more. Write it again, with pyarrow for one."));
  };
  check(&Place::tokens, "tokens");
  if (!has_rows) return;
  check(&Place::rows, "rows");
  check(&Place::documents, "documents");
}

std::vector<int64_t> scan_row_lengths(Store& store, ChunkRef chunk, Workspace& workspace) {
  std::vector<int64_t> lengths;
  const Place end = scan_levels(store, chunk, workspace, [&](const Place&, const PageRows& rows) {
    if (rows.continued > 0) lengths.back() += rows.continued;
    lengths.insert(lengths.end(), rows.lengths.begin(), rows.lengths.end());
  });
  check_counts(chunk, end, chunk.end(), true);
  return lengths;
}

}  // namespace tokenlane
