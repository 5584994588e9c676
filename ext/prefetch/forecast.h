// What streaming will cost one rank. It plans the steps as a prefetcher does, and reads nothing.
#pragma once

#include <cstdint>
#include <vector>

#include "prefetch/order.h"

namespace tokenlane {

struct Forecast {
  // One row for each portion: its step, source and block, and how many units are read.
  std::vector<int64_t> reads;
  int64_t peak_bytes = 0;     // Of decoded portions.
  int64_t enough_budget = 0;  // With which so much fits.
};

// For the share's first `steps`.
Forecast forecast(const Order& order, const Packer& packer, const Share& share, int64_t steps,
                  int64_t memory_budget, const Workspace& workspace);

}  // namespace tokenlane
