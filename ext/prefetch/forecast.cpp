#include "prefetch/forecast.h"

#include <algorithm>

namespace tokenlane {

Forecast forecast(const Order& order, const Packer& packer, const Share& share, int64_t steps,
                  int64_t memory_budget, const Workspace& workspace) {
  const int64_t length = order.length_of(share.sequences_of(share.steps.begin).begin);
  const Budget budget(memory_budget, packer, share.largest_batch(), length);
  const auto planner = order.planner({packer, share, budget, workspace});
  Forecast result;
  for (; steps > 0 && !planner->finished(); --steps) {
    if (workspace.stop.stop_requested()) throw Cancelled();
    const PlannedBatch batch = planner->next(true).value();
    planner->set_wanted(batch.plan.step + 1);
    result.peak_bytes = std::max(result.peak_bytes, planner->resident_bytes());
    for (const auto& [portion, lots] : batch.to_load) {
      result.reads.insert(result.reads.end(), {batch.plan.step, portion->source, portion->block,
                                               portion->needed().size()});
    }
  }
  result.enough_budget = budget.enough(result.peak_bytes);
  return result;
}

}  // namespace tokenlane
