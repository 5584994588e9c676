// What streaming will cost one rank, from the index alone.
#pragma once

#include <cstdint>
#include <vector>

#include "order/dealer.h"
#include "prefetch/packer.h"

namespace tokenlane {

struct Forecast {
  int32_t lanes = 0;               // That the rank reads.
  int64_t part_bytes = 0;          // To hold one whole part of each source in each of them.
  int64_t enough_budget = 0;       // With which nothing is read again.
  std::vector<double> part_reads;  // By source: how often a part is read within the given budget.
};

// `length` is the units in a sequence.
Forecast forecast(const Order& order, const Packer& packer, const Share& share, int64_t length,
                  int64_t memory_budget);

}  // namespace tokenlane
