#include "prefetch/planner.h"

#include <numeric>

namespace tokenlane {

std::optional<PlannedBatch> Planner::next(bool urgent) {
  BatchPlan& plan = batch_.plan;
  if (plan.rows.empty()) {
    plan.step = step_;
    deal(plan);
    plan.spans.reserve(plan.rows.size() + 2);
    batch_.lots.reserve(plan.rows.size() + 2);
    row_ = 0;
  }
  for (; row_ < std::ssize(plan.rows); ++row_, units_done_ = 0) {
    if (plan.rows[row_].source != Draw::kFiller && !plan_row(row_, urgent)) return std::nullopt;
  }
  ++step_;
  return std::exchange(batch_, {});
}

void Planner::steer(const Order& order, Range steps) {
  job_.share.steps = steps;
  step_ = steps.begin;
  units_done_ = 0;
  batch_ = {.to_load = std::move(batch_.to_load)};
  follow(order);
}

std::vector<std::shared_ptr<Resident>> Planner::admit(std::unique_ptr<Portion> portion,
                                                      std::span<const int64_t> lot_units) {
  if (job_.workspace.stop.stop_requested()) throw Cancelled();
  std::vector<std::shared_ptr<Resident>> lots;
  for (const int64_t units : lot_units) {
    const int64_t bytes = job_.packer.lot_bytes(portion->source, portion->block, units);
    lots.push_back(std::make_shared<Resident>(bytes, resident_bytes_));
  }
  portion->lot_count = lots.size();
  portion->units_kept = std::reduce(lot_units.begin(), lot_units.end());
  batch_.to_load.push_back({std::move(portion), lots});
  return lots;
}

void Planner::add_span(std::shared_ptr<Resident> lot, Range line, bool starts_piece) {
  batch_.plan.spans.push_back({.line = line, .row = row_, .starts_piece = starts_piece});
  batch_.lots.push_back(std::move(lot));
  units_done_ += line.size();
}

void Planner::warn_of_tight_budget(int64_t kept, int64_t wanted, int64_t held_bytes) const {
  job_.workspace.meter->raise(Notice::kTightBudget, [&] {
    return text("memory_budget has room for only ", divide_up(kept * 100, wanted),
                "% of what this rank would keep of each read, so it reads about ",
                divide_up(wanted, kept), " times as much. The batches are the same. A",
                " memory_budget of about ", divide_up(job_.budget.enough(held_bytes), kMiB),
                "MiB avoids it.");
  });
}

}  // namespace tokenlane
