#include "tokens/find.h"

#include <algorithm>
#include <set>

#include "catalog/survey.h"
#include "order/stretch.h"
#include "tokens/line.h"

namespace tokenlane {
namespace {

// Where a row lies in its row group, along the axis of its source's blocks. Empty if it has no
// token.
Range locate_row(const Blocks& blocks, const ChunkRef& chunk, int64_t row, Workspace& workspace) {
  const Slice slice =
      read_slice(blocks.store(), blocks.cache(), {chunk, Axis::kRows, {row, row + 1}}, workspace);
  if (slice.pieces.size() == 0) return {};
  SeekPoint point = slice.before;
  const int64_t begin = along(blocks.cut().axis(), point);
  point.tokens += slice.pieces.tokens();
  ++point.documents;
  return {begin, along(blocks.cut().axis(), point)};
}

class Search {
 public:
  Search(const Order& order, int32_t number, const Blocks& blocks, int64_t sequences,
         int64_t lookahead, Workspace& workspace)
      : order_(order),
        number_(number),
        ring_(order.rings()[number]),
        blocks_(blocks),
        sequences_(sequences),
        lookahead_(lookahead),
        workspace_(workspace) {}

  std::vector<int64_t> run(const ChunkRef& chunk, Range numbers, int64_t row) {
    row_ = row;
    range_ = locate_row(blocks_, chunk, row, workspace_);
    for (int64_t block = numbers.begin; block < numbers.end; ++block) {
      if (!blocks_.block(block).range.within(range_).empty()) search_block(block);
    }
    return {found_.begin(), found_.end()};
  }

 private:
  void search_block(int64_t block) {
    std::vector<int64_t> reached(order_.lanes());
    int64_t epochs = 0;
    for (int32_t lane = 0; lane < order_.lanes(); ++lane) {
      reached[lane] = std::min(order_.position(number_, lane, sequences_) + lookahead_,
                               order_.last_position(number_, lane));
      if (reached[lane] > 0) epochs = std::max(epochs, ring_.epoch_at(lane, reached[lane] - 1) + 1);
    }
    for (int64_t epoch = 0; epoch < epochs; ++epoch) {
      if (workspace_.stop.stop_requested()) throw Cancelled();
      const std::vector<int64_t> starts = ring_.stretch_starts(epoch);
      for (int32_t lane = 0; lane < order_.lanes(); ++lane) {
        const Range positions = ring_.positions(lane, epoch);
        if (positions.empty() || !touches({starts[lane], starts[lane] + positions.size()}, block)) {
          continue;
        }
        Stretch stretch(ring_, lane, epoch, starts[lane]);
        for (int64_t at = positions.begin; at < std::min(positions.end, reached[lane]);) {
          const Visit& visit = stretch.visit_at(at);
          if (visit.part.block == block) search_visit(visit, lane, reached[lane]);
          at = visit.positions().end;
        }
      }
    }
  }

  [[nodiscard]] bool touches(Range arc, int64_t block) const {
    const Range units = ring_.block(block);
    return !arc.within(units).empty() || arc.end - ring_.units() > units.begin;
  }

  void search_visit(const Visit& visit, int32_t lane, int64_t reached) {
    SliceRequest request = request_for(blocks_, visit.part);
    if (request.range.within(range_).empty()) return;
    request.need_rows = true;
    Slice slice = read_slice(blocks_.store(), blocks_.cache(), request, workspace_);
    const Cut& cut = blocks_.cut();
    const Range whole = offsets_of({0, visit.part.units.size()}, cut);
    for (const Piece& piece : lay_out(std::move(slice.pieces), blocks_, ring_, visit.part, whole)) {
      if (piece.row != row_) continue;
      const Range units =
          cut.packing == Packing::kConcat
              ? Range{piece.line_offset, piece.line_offset + piece.size()}
              : Range{piece.line_offset / cut.seq_len, (piece.line_offset / cut.seq_len) + 1};
      const int64_t shift = visit.position - visit.line.begin;
      const Range positions = Range{units.begin + shift, units.end + shift}
                                  .within(visit.positions())
                                  .within({0, reached});
      if (positions.empty()) continue;
      const int64_t end = std::min(positions.end, order_.position(number_, lane, sequences_));
      for (int64_t at = std::max<int64_t>(positions.begin - lookahead_, 0); at < end;) {
        const int64_t sequence = order_.sequence_at(number_, lane, at, sequences_);
        found_.insert(sequence);
        at = order_.position(number_, lane, sequence + 1);
      }
    }
  }

  const Order& order_;
  int32_t number_;
  const Ring& ring_;
  const Blocks& blocks_;
  int64_t sequences_;
  int64_t lookahead_;
  Workspace& workspace_;
  int64_t row_ = 0;
  Range range_;
  std::set<int64_t> found_;
};

}  // namespace

std::vector<int64_t> find_row(const Order& order, int32_t source_number, const Blocks& blocks,
                              int64_t file, int64_t row, int64_t sequences, int64_t lookahead,
                              Workspace& workspace) {
  ChunkRef chunk{blocks.index().files.at(file).get()};
  const bool uncounted = is_uncounted(*chunk.file);
  const int64_t rows =
      uncounted ? count_documents(blocks.store(), *chunk.file, workspace).rows : chunk.file->rows;
  if (row < 0 || row >= rows) {
    throw ConfigError(
        text(chunk.file->info.path, ": has ", rows, " rows, counted from 0, so no row ", row, "."));
  }
  for (; !uncounted && row >= chunk.chunk().rows; ++chunk.row_group) row -= chunk.chunk().rows;
  if (chunk.chunk().tokens == 0) return {};
  return Search(order, source_number, blocks, sequences, lookahead, workspace)
      .run(chunk, blocks.blocks_of(file, chunk.row_group), row);
}

}  // namespace tokenlane
