#include "tokens/find.h"

#include <algorithm>
#include <set>

#include "catalog/survey.h"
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

Pieces read_pieces(const Blocks& blocks, int64_t block, Range units, Workspace& workspace) {
  return read_slice(blocks.store(), blocks.cache(), request_for(blocks, block, units), workspace)
      .pieces;
}

// The block's units that hold those of its tokens or documents.
std::vector<Range> units_of(const Blocks& blocks, int64_t block, Range range,
                            const Fragments& fragments, Workspace& workspace) {
  if (blocks.cut().packing != Packing::kBestFit && fragments.tokens.empty()) return {range};
  const Range all{0, blocks.units_in(block)};
  const Pieces documents = read_pieces(blocks, block, all, workspace);
  const Layout layout(documents, blocks, block, all, nullptr, fragments);
  std::vector<Range> units;
  const int64_t end = fragments.tokens.empty() ? all.end : fragments.units;
  const auto size = static_cast<int32_t>(blocks.cut().units_a_bin());
  for (Take take{0, size}; take.first < end; take.first += size) {
    for (const Piece& piece : layout.line_of(Lot{take})) {
      if (piece.row == documents[range.begin].row) units.push_back(take.units());
    }
  }
  return units;
}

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

  const Range range = locate_row(blocks, chunk, row, workspace);
  const Range numbers = blocks.blocks_of(file, chunk.row_group);
  std::set<int64_t> found;
  for (int64_t block = numbers.begin; block < numbers.end; ++block) {
    const Range whole = blocks.block(block).range;
    const Range own = range.within(whole);
    if (own.empty()) continue;
    const auto edges_in = [&](Range units) -> LargeVector<int64_t> {
      if (blocks.cut().packing != Packing::kConcat) return {};
      return Layout(read_pieces(blocks, block, units, workspace), blocks, block, units).edges();
    };
    const Range in_block{own.begin - whole.begin, own.end - whole.begin};
    const auto units_among = [&](const Fragments& fragments) {
      return units_of(blocks, block, in_block, fragments, workspace);
    };
    found.merge(order.find({source_number, block, units_among({}), sequences, lookahead, edges_in,
                            workspace.stop, units_among}));
  }
  return {found.begin(), found.end()};
}

}  // namespace tokenlane
