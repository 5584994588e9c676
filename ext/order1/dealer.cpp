#include "order1/dealer.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tokenlane::order1 {
namespace {

// For lanes, which are under 2^16.
uint32_t reverse_bits(uint32_t x) {
  x = ((x & 0x5555) << 1) | ((x >> 1) & 0x5555);
  x = ((x & 0x3333) << 2) | ((x >> 2) & 0x3333);
  x = ((x & 0x0F0F) << 4) | ((x >> 4) & 0x0F0F);
  return ((x & 0x00FF) << 8) | (x >> 8);
}

}  // namespace

void Dealer::deal(int64_t step, std::vector<int64_t>& sequences) {
  const Range all = share_.sequences_of(step);
  find_offsets(share_.world_size == 1 ? 0 : all.begin % lanes_, all.size());
  sequences.clear();
  for (const int64_t offset : offsets_) sequences.push_back(all.begin + offset);
}

int32_t Dealer::lanes_used() {
  std::vector<bool> used(lanes_);
  int32_t count = 0;
  std::vector<int64_t> sequences;
  for (size_t number = 0; number < share_.step_sizes.size(); ++number) {
    const Range steps = share_.steps_at(number);
    const int64_t period = lanes_ / std::gcd<int64_t>(lanes_, share_.step_sizes[number].step_size);
    for (int64_t i = 0; i < std::min(steps.size(), period) && count < lanes_; ++i) {
      deal(steps.begin + i, sequences);
      for (const int64_t sequence : sequences) {
        if (!used[sequence % lanes_]) ++count;
        used[sequence % lanes_] = true;
      }
    }
  }
  return count;
}

void Dealer::find_offsets(int64_t first_lane, int64_t step_size) {
  if (first_lane == first_lane_ && step_size == step_size_) return;
  first_lane_ = first_lane;
  step_size_ = step_size;

  // The first sequence of each lane in the step; its others follow at intervals of `lanes_`.
  std::vector<std::pair<uint32_t, int64_t>> firsts;
  for (int64_t offset = 0; offset < std::min<int64_t>(step_size, lanes_); ++offset) {
    firsts.emplace_back(reverse_bits((first_lane + offset) % lanes_), offset);
  }
  std::ranges::sort(firsts);

  const int64_t batch_size = step_size / share_.world_size;
  const Range mine{share_.rank * batch_size, (share_.rank + 1) * batch_size};
  offsets_.clear();
  int64_t dealt = 0;
  for (const auto& [key, first] : firsts) {
    const int64_t count = divide_up(step_size - first, lanes_);
    const Range taken = mine.within({dealt, dealt + count});
    for (int64_t i = taken.begin; i < taken.end; ++i) {
      offsets_.push_back(first + ((i - dealt) * lanes_));
    }
    dealt += count;
  }
  std::ranges::sort(offsets_);
}

}  // namespace tokenlane::order1
