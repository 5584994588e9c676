#include "order1/stretch.h"

#include <numeric>

namespace tokenlane::order1 {

Stretch::Stretch(const Ring& ring, int32_t lane, int64_t epoch, int64_t start)
    : ring_(ring),
      epoch_(epoch),
      positions_(ring.positions(lane, epoch)),
      arc_{start, start + positions_.size()},
      first_block_(ring.block_at(start)) {
  const int64_t last = arc_.end - 1;
  const int64_t last_block = last < ring.units()
                                 ? ring.block_at(last)
                                 : ring.blocks() + ring.block_at(last - ring.units());
  order_.resize(last_block - first_block_ + 1);
  std::iota(order_.begin(), order_.end(), 0);

  int64_t skipped = 0;
  if (auto random = ring.random_for_parts(lane, epoch)) {
    random->shuffle(std::span(order_));
    skipped = random->below(arc_.size());
  }
  Part first = part(0);
  while (skipped >= first.units.size()) {
    skipped -= first.units.size();
    first = part(++turn_);
  }
  visit_ = {first, {skipped, first.units.size()}, positions_.begin};
}

const Visit& Stretch::visit_at(int64_t position) {
  while (position >= visit_.positions().end) {
    if (++turn_ == order_.size()) turn_ = 0;
    const Part next = part(turn_);
    const int64_t begin = visit_.positions().end;
    visit_ = {next, {0, std::min(next.units.size(), positions_.end - begin)}, begin};
  }
  return visit_;
}

Part Stretch::part(size_t turn) const {
  int64_t block = first_block_ + order_[turn];
  int64_t lap = 0;
  if (block >= ring_.blocks()) {
    block -= ring_.blocks();
    lap = ring_.units();
  }
  const Range whole = ring_.block(block);
  const int64_t origin = lap + whole.begin;
  return {epoch_, block, Range{0, whole.size()}.within({arc_.begin - origin, arc_.end - origin})};
}

}  // namespace tokenlane::order1
