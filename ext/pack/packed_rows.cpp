#include "pack/packed_rows.h"

#include <algorithm>

#include "decode/slice.h"

namespace tokenlane {

bool rows_are_packed(const Source& source, int64_t length, Workspace& workspace) {
  constexpr int64_t kRowsRead = 32;
  const auto fits = [&](const Chunk& chunk) { return chunk.tokens == chunk.documents * length; };
  for (const auto& file : source.index().files) {
    if (!file->columns.empty() && !std::ranges::all_of(file->columns[0].chunks, fits)) return false;
  }
  const ChunkRef first = source.block(0).chunk;
  const Range tokens{0, std::min(first.chunk().tokens, kRowsRead * length)};
  const Slice slice =
      read_slice(source.store(), source.page_maps(), {first, Axis::kTokens, tokens}, workspace);
  return std::ranges::all_of(slice.pieces, [&](const Piece& it) { return it.tokens == length; });
}

}  // namespace tokenlane
