#include "order/tape_portion.h"

#include <algorithm>

namespace tokenlane::order {

TapePortion::TapePortion(int32_t source_number, std::shared_ptr<const Tape> whole,
                         std::shared_ptr<const Tape> tape, int64_t block_number, Range reach,
                         std::vector<Lot> lots)
    : whole_(std::move(whole)),
      rest_(tape == whole_ ? nullptr : std::move(tape)),
      lots_(std::move(lots)) {
  source = source_number;
  block = block_number;
  const Range stored = whole_->block(block);
  const Range own = rest_ ? stored : stored.within(reach);
  units = {own.begin - stored.begin, own.end - stored.begin};
}

Range TapePortion::needed() {
  look_up();
  Range hull{units.end, units.begin};
  for (const Lot& lot : lots_) {
    for (const Take& take : lot) {
      hull = {std::min(hull.begin, take.units().begin), std::max(hull.end, take.units().end)};
    }
  }
  // A reader may have to map a chunk's pages to read only some, which must be worth it.
  return 2 * hull.size() <= units.size() ? hull : units;
}

std::vector<Range> TapePortion::taken() {
  look_up();
  std::vector<Range> ranges;
  for (const Lot& lot : lots_)
    std::ranges::transform(lot, std::back_inserter(ranges), &Take::units);
  return ranges;
}

Fragments TapePortion::fragments() {
  look_up();
  return fragments_;
}

std::vector<Lot> TapePortion::lots(std::span<const int64_t> /*edges*/) {
  look_up();
  return std::move(lots_);
}

void TapePortion::look_up() {
  const std::shared_ptr<const Tape> rest = std::exchange(rest_, nullptr);
  if (!rest) return;
  fragments_ = rest->fragments_of(block);
  const auto has_end_of = [&](int64_t other) {
    return other >= 0 && !rest->block(other).empty() &&
           rest->runs_of(other).back().end == whole_->block(other).size();
  };
  const Runs runs(rest->runs_of(block));
  for (Lot& lot : lots_) {
    for (const Take& take : std::exchange(lot, {})) {
      // A take that is not its row's first begins with the block.
      runs.find(take.units(), [&](Range stored, int64_t unit) {
        const bool goes_on = stored.begin == 0 && has_end_of(block - 1);
        lot.push_back({static_cast<int32_t>(stored.begin), static_cast<int32_t>(stored.size()),
                       take.at + unit - take.first, goes_on, !goes_on});
      });
    }
  }
}

}  // namespace tokenlane::order
