// Each visit to a block reads and decodes the same pages. So the chunks of a small source are
// decoded whole, once, and kept for the portions to be copied from.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "tokens/best_fit.h"
#include "tokens/column_reads.h"

namespace tokenlane {

struct KeptChunk {
  // Waits for storage. The caller must hold no pass of the workspace's scratch gate.
  KeptChunk(const Reading& reading, const Block& block, Workspace& workspace);

  struct Cutout {
    Pieces pieces;
    int32_t first_value = 0;  // Where their values begin among the chunk's.
  };
  // The pieces that a read of that range would give.
  [[nodiscard]] Cutout cut_out(Axis axis, Range range) const;

  [[nodiscard]] static int64_t bytes() { return 0; }  // The budget has set them aside already.

  bool is_damaged = false;  // Then it holds nothing, and each portion reads what it can.
  DecodedRange whole;
  std::map<int64_t, Fit> fits;  // For best-fit packing, by block.
};

// About the memory that keeping all its chunks takes. Nothing if one is too large to wait for.
std::optional<int64_t> bytes_to_keep(const Blocks& blocks);

}  // namespace tokenlane
