#include "order/window.h"

#include <algorithm>
#include <numeric>

namespace tokenlane::order {

Take take_of(const Tape& tape, int64_t block, Range units, int64_t at) {
  const Range whole = tape.block(block);
  return {static_cast<int32_t>(units.begin - whole.begin),
          static_cast<int32_t>(units.within(whole).size()), at, true};
}

int64_t units_in(const Lot& takes) {
  return std::transform_reduce(takes.begin(), takes.end(), int64_t{0}, std::plus(),
                               [](const Take& take) { return int64_t{take.size}; });
}

const Lot& Holding::takes_from(int64_t at) {
  std::erase_if(takes_, [&](const Take& take) { return take.at < at; });
  return takes_;
}

std::vector<Lot> Holding::split() {
  const Lot takes = std::exchange(takes_, {});
  const int64_t count = std::min(kLots, std::ssize(takes));
  std::vector<Lot> lots;
  lots_.resize(count);
  for (int64_t i = 0; i < count; ++i) {
    const Lot& lot = lots.emplace_back(takes.begin() + scale(std::ssize(takes), i, count),
                                       takes.begin() + scale(std::ssize(takes), i + 1, count));
    lots_[count - 1 - i].end = lot.back().at + lot.back().size;
  }
  return lots;
}

void Holding::hold(std::span<const std::shared_ptr<Resident>> lots) {
  for (size_t i = 0; i < lots_.size(); ++i) lots_[lots_.size() - 1 - i].lot = lots[i];
}

std::shared_ptr<Resident> Holding::lot_for(Range line) {
  while (lots_.back().end < line.end) lots_.pop_back();
  std::shared_ptr<Resident> lot = lots_.back().lot;
  if (lots_.back().end == line.end) lots_.pop_back();
  return lot;
}

void Window::open(Range turns) {
  const Tape& tape = epoch_.tape();
  const auto units_of = [&](Range rows) {
    const int64_t end = epoch_.units_of(rows.end).begin + lookahead_;
    return Range{epoch_.units_of(rows.begin).begin, std::min(end, tape.size())};
  };
  reach_ = units_of(lane_.visit_at(turns.begin).rows);
  blocks_ = {tape.block_at(reach_.begin, tape.blocks()),
             tape.block_at(reach_.end - 1, tape.blocks()) + 1};
  holdings_.assign(blocks_.size(), {});
  first_turn_ = turns.begin;
  for (turns_ = turns; !turns_.empty(); ++turns_.begin) {
    const int64_t row = lane_.row_at(turns_.begin);
    const Range units = units_of({row, row + 1});
    for (Range left = units; !left.empty();) {
      const int64_t block = block_at(left.begin);
      const Take take = take_of(tape, block, left, line_start() + left.begin - units.begin);
      holding(block).add(take);
      left.begin += take.size;
    }
  }
  turns_ = turns;
}

void Window::move_to(int64_t turn) {
  turns_.begin = turn;
  if (turns_.empty()) holdings_.clear();
}

}  // namespace tokenlane::order
