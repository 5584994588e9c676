// How the memory budget is shared out.
#pragma once

#include <algorithm>
#include <cstdint>

#include "support/limits.h"

namespace tokenlane {

struct Budget {
  // One batch, and the tokens that it is packed from.
  static int64_t least(int64_t batch_bytes) { return 2 * batch_bytes; }

  // About the least with which so many portions can each be a whole part.
  static int64_t enough(int64_t portions, int64_t part_bytes, int64_t batch_bytes) {
    return (portions * part_bytes * 3 / 2) + (16 * batch_bytes);
  }

  Budget(int64_t total_bytes, int64_t bytes_a_batch)
      : batch_bytes(bytes_a_batch),
        scratch_bytes(total_bytes / 8),
        // Enough to spare most wake-ups, and few enough to stay in the CPU's cache.
        batches_ahead(std::clamp<int64_t>(std::min(total_bytes / 8, 8 * kMiB) / batch_bytes,
                                          total_bytes >= 16 * batch_bytes ? 2 : 1, 256)),
        portion_bytes(std::max<int64_t>(
            total_bytes - scratch_bytes - ((batches_ahead + 1) * batch_bytes), 0)) {}

  // What each of so many portions may take. The rest is for those that are read ahead.
  [[nodiscard]] int64_t share(int64_t portions) const { return portion_bytes / 8 * 7 / portions; }

  int64_t batch_bytes;
  int64_t scratch_bytes;  // Pages being read and decompressed.
  int64_t batches_ahead;  // Packed, and not yet handed out.
  // Decoded parts. The next batch may go over this by the tokens that it holds itself.
  int64_t portion_bytes;
};

}  // namespace tokenlane
