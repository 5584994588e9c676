#include "tokens/packed_rows.h"

#include <algorithm>

namespace tokenlane {

bool rows_are_packed(const Blocks& blocks, int64_t length, Workspace& workspace) {
  constexpr int64_t kRowsRead = 32;
  const auto fits = [&](const Chunk& chunk) { return chunk.tokens == chunk.documents * length; };
  for (const auto& file : blocks.index().files) {
    if (!file->columns.empty() && !std::ranges::all_of(file->columns[0].chunks, fits)) return false;
  }
  const ChunkRef first = blocks.block(0).chunk;
  const Range tokens{0, std::min(first.chunk().tokens, kRowsRead * length)};
  const Slice slice =
      read_slice(blocks.store(), blocks.cache(), {first, Axis::kTokens, tokens}, workspace);
  return std::ranges::all_of(slice.pieces, [&](const Piece& it) { return it.tokens == length; });
}

}  // namespace tokenlane
