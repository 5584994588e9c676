#include "order/tape.h"

#include <algorithm>

namespace tokenlane::order {

Tape::Tape(std::shared_ptr<const BlockStarts> starts, int64_t group_units)
    : starts_(std::move(starts)), group_starts_(starts_), group_units_(group_units) {
  BlockStarts joined{0};
  joined.reserve(starts_->size());  // Pages that are never touched take no memory.
  for (int64_t number = 1; number < blocks().end; ++number) {
    // A block joins the group before it if that brings the group nearer to its size.
    const Range units = block(number);
    const int64_t so_far = units.begin - joined.back();
    if (so_far > 0 && !units.empty() && so_far + (units.size() / 2) >= group_units) {
      joined.push_back(units.begin);
    }
  }
  joined.push_back(size());
  if (joined != *starts_) group_starts_ = std::make_shared<BlockStarts>(std::move(joined));
}

int64_t Tape::block_at(int64_t unit, Range among) const {
  const auto ends = std::span(*starts_).subspan(among.begin + 1, among.size());
  return among.begin + (std::ranges::upper_bound(ends, unit) - ends.begin());
}

int64_t Tape::group_at(int64_t unit) const {
  return std::ranges::upper_bound(*group_starts_, unit) - group_starts_->begin() - 1;
}

Runs::Runs(std::vector<Range> runs) : runs_(std::move(runs)) {
  for (const Range run : runs_) starts_.push_back(starts_.back() + run.size());
}

}  // namespace tokenlane::order
