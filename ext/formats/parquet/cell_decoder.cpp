#include "formats/parquet/cell_decoder.h"

#include <algorithm>

namespace tokenlane {

int64_t likely_items(const ChunkRef& chunk, int64_t rows) {
  constexpr int64_t kLargestGuess = int64_t{1} << 24;  // A footer can claim any count.
  const int64_t average = scale(chunk.chunk().tokens, rows, chunk.chunk().rows);
  return std::min(average + (average / 16) + 1, kLargestGuess);
}

template <typename Held>
CellDecoder<Held>::CellDecoder(ChunkRef chunk, Range rows, const SeekPoint& from,
                               Workspace& workspace)
    : chunk_(chunk),
      rows_(rows),
      workspace_(workspace),
      lists_(chunk.column().leaf, rows, from),
      decoder_(chunk.column().leaf, *workspace.pool),
      values_(workspace.pool->take(likely_items(chunk, rows.size()) * int64_t{sizeof(Held)})) {}

template <typename Held>
bool CellDecoder<Held>::add_page(const Page& page, int64_t /*offset*/) {
  const Stopwatch stopwatch(*workspace_.meter, Activity::kDecode);
  const auto [count, wanted] = lists_.add_page(page);
  reserve(lists_.items());
  decoder_.decode(page, count, wanted, values_.data<Held>() + decoded_);
  decoded_ += wanted.size();
  return lists_.rows_begun() <= rows_.end;
}

template <typename Held>
Cells CellDecoder<Held>::finish() && {
  if (lists_.rows_begun() < rows_.end || lists_.rows_begun() > chunk_.chunk().rows) {
    throw miscounted_rows(chunk_);
  }
  Cells cells{.held_bytes = sizeof(Held),
              .values = std::move(values_),
              .texts = std::move(decoder_).texts()};
  std::move(lists_).finish(cells, *workspace_.pool);
  return cells;
}

template <typename Held>
void CellDecoder<Held>::reserve(int64_t items) {
  const int64_t room = values_.size() / int64_t{sizeof(Held)};
  if (items <= room) return;
  if (items > chunk_.chunk().tokens) throw Malformed("it has more values than the footer says");
  if (items > kMaxSliceTokens) {
    throw DataError(text(chunk_.name(), ": rows that are read together hold more than ",
                         kMaxSliceTokens, " values. Shorten their lists, or lower block_values."));
  }
  const int64_t more_room = std::max(items, std::min(2 * room, kMaxSliceTokens));
  Buffer larger = workspace_.pool->take(more_room * int64_t{sizeof(Held)});
  std::copy_n(values_.data<Held>(), decoded_, larger.data<Held>());
  values_ = std::move(larger);
}

template class CellDecoder<uint16_t>;
template class CellDecoder<int32_t>;
template class CellDecoder<int64_t>;

}  // namespace tokenlane
