#include "tokens/first_rows.h"

#include <algorithm>

namespace tokenlane {
namespace {

constexpr int64_t kTokensRead = int64_t{1} << 17;

Slice read_front(const Blocks& blocks, int64_t tokens, Workspace& workspace, int32_t column = 0) {
  const ChunkRef first = blocks.block(0).chunk.in_column(column);
  const Range front{0, std::min(first.chunk().tokens, tokens)};
  return read_slice(blocks.store(), blocks.cache(), {first, Axis::kTokens, front}, workspace);
}

}  // namespace

bool rows_are_packed(const Blocks& blocks, int64_t length, Workspace& workspace) {
  constexpr int64_t kRowsRead = 32;
  const auto fits = [&](const Chunk& chunk) { return chunk.tokens == chunk.documents * length; };
  for (const auto& file : blocks.index().files) {
    if (!file->columns.empty() && !std::ranges::all_of(file->columns[0].chunks, fits)) return false;
  }
  const Pieces pieces = read_front(blocks, kRowsRead * length, workspace).pieces;
  for (int64_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].tokens != length) return false;
  }
  return true;
}

bool documents_are_parted_by(const Blocks& blocks, int32_t id, Workspace& workspace) {
  const Slice slice = read_front(blocks, kTokensRead, workspace);
  const auto is_id = [&](int64_t index) {
    int32_t value = 0;
    slice.values.copy(index, 1, &value);
    return value == id;
  };
  const bool last_is_cut = slice.pieces.tokens() < blocks.block(0).chunk.chunk().tokens;
  const int64_t whole = slice.pieces.size() - (last_is_cut ? 1 : 0);
  int64_t parted = 0;
  for (int64_t i = 0; i < whole; ++i) {
    const Piece piece = slice.pieces[i];
    if (is_id(piece.first_value) || is_id(piece.first_value + piece.tokens - 1)) ++parted;
  }
  return 2 * parted > whole;
}

std::vector<int32_t> first_values(const Blocks& blocks, int32_t column, Workspace& workspace) {
  const Slice slice = read_front(blocks, kTokensRead, workspace, column);
  std::vector<int32_t> values(slice.pieces.tokens());
  slice.values.copy(0, std::ssize(values), values.data());
  return values;
}

std::vector<int32_t> first_positions(const Blocks& blocks, Workspace& workspace) {
  const Pieces pieces = read_front(blocks, kTokensRead, workspace).pieces;
  std::vector<int32_t> positions;
  for (int64_t i = 0; i < pieces.size(); ++i) {
    for (int32_t at = 0; at < pieces[i].tokens; ++at) positions.push_back(at);
  }
  return positions;
}

}  // namespace tokenlane
