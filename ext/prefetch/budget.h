// How the memory budget is shared out.
#pragma once

#include <algorithm>
#include <cstdint>

#include "prefetch/packer.h"
#include "support/limits.h"

namespace tokenlane {

struct Budget {
  // What it takes to plan a batch while the one before is packed. A usual one's is too little to
  // count.
  static int64_t bytes_to_plan(int64_t rows) { return 224 * std::max<int64_t>(rows - 1024, 0); }

  // One batch, its plan, and the tokens that it is packed from.
  static int64_t least(int64_t batch_bytes, int64_t rows) {
    return (2 * batch_bytes) + bytes_to_plan(rows);
  }

  // For batches of up to `rows` sequences of `length` units.
  Budget(int64_t total_bytes, const Packer& packer, int64_t rows, int64_t length)
      : overheads(packer.overheads(rows, length)),
        batch_bytes(packer.batch_bytes(rows, length) + overheads.batch_bytes),
        plan_bytes(bytes_to_plan(rows)),
        // A load that needs more than this still goes ahead, alone.
        scratch_bytes(std::clamp(overheads.loading_bytes, total_bytes / 8, total_bytes / 4 * 3)),
        // Enough to spare most wake-ups, and few enough to stay in the CPU's cache.
        batches_ahead(
            std::clamp<int64_t>(std::min(total_bytes / 8 / batch_bytes,
                                         8 * kMiB / (batch_bytes - overheads.uncached_bytes)),
                                total_bytes >= 16 * batch_bytes ? 2 : 1, 256)),
        portion_bytes(std::max<int64_t>(total_bytes - scratch_bytes - plan_bytes -
                                            overheads.kept_bytes -
                                            ((batches_ahead + 1) * batch_bytes),
                                        total_bytes / 16)) {}

  // What the lanes may hold. The rest is for portions that are read ahead.
  [[nodiscard]] int64_t held_bytes() const { return portion_bytes / 16 * 15; }

  // About the least total with which they may hold so much.
  [[nodiscard]] int64_t enough(int64_t held) const {
    return (held * 3 / 2) + (16 * batch_bytes) + plan_bytes + overheads.loading_bytes +
           overheads.kept_bytes;
  }

  Overheads overheads;
  int64_t batch_bytes;
  int64_t plan_bytes;
  int64_t scratch_bytes;  // For portions while they are read and decoded.
  int64_t batches_ahead;  // Packed, and not yet handed out.
  // Decoded lots. The next batch may go over this by the tokens that it holds itself.
  int64_t portion_bytes;
};

}  // namespace tokenlane
