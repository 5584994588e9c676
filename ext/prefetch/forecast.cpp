#include "prefetch/forecast.h"

#include <algorithm>

#include "prefetch/budget.h"

namespace tokenlane {

Forecast forecast(const Order& order, const Packer& packer, const Share& share, int64_t length,
                  int64_t memory_budget) {
  constexpr int64_t kSamples = 128;
  Dealer dealer(share, order.lanes());
  const Budget budget(memory_budget, packer, dealer.largest_batch(), length);
  Forecast result{.lanes = std::max(dealer.lanes_used(), 1)};
  const int64_t portions = result.lanes * std::ssize(order.rings());
  const int64_t portion_bytes = std::max<int64_t>(budget.share(portions), 1);

  int64_t largest_part = 0;
  for (int32_t source = 0; source < std::ssize(order.rings()); ++source) {
    const Ring& ring = order.rings()[source];
    int64_t bytes = 0;
    int64_t reads = 0;
    for (int64_t sample = 0; sample < kSamples; ++sample) {
      const int64_t block = ring.block_at(scale(ring.units(), (2 * sample) + 1, 2 * kSamples));
      const Range units{0,
                        std::min(ring.block(block).size(), divide_up(ring.units(), order.lanes()))};
      const int64_t part = packer.portion_bytes({source, {0, block, units}, units});
      largest_part = std::max(largest_part, part);
      bytes += part;
      reads += std::min(divide_up(part, portion_bytes), divide_up(units.size(), length));
    }
    result.part_bytes += result.lanes * bytes / kSamples;
    result.part_reads.push_back(static_cast<double>(reads) / kSamples);
  }
  result.enough_budget = budget.enough(portions, largest_part);
  return result;
}

}  // namespace tokenlane
