// Which of a step's sequences go to which rank.
#pragma once

#include <cstdint>
#include <vector>

#include "support/range.h"

namespace tokenlane {

// From `first_step` on, until the next change of size, each step takes `step_size` sequences.
struct StepsFrom {
  int64_t first_step = 0;
  int64_t first_sequence = 0;
  int64_t step_size = 1;
};

// One rank's share of some steps. The world size must divide the size of each.
struct Share {
  std::vector<StepsFrom> step_sizes;
  Range steps;
  int32_t rank = 0;
  int32_t world_size = 1;

  // The sequences that all ranks together take in a step.
  [[nodiscard]] Range sequences_of(int64_t step) const;
};

// Sorts a step by its lanes' numbers with their bits reversed, and cuts it evenly. A rank so keeps
// nearly the same lanes from step to step, at any world size. For one thread.
class Dealer {
 public:
  Dealer(Share share, int32_t lanes) : share_(std::move(share)), lanes_(lanes) {}

  // The rank's sequences, in rising order.
  void deal(int64_t step, std::vector<int64_t>& sequences);

  // How many lanes the rank ever reads.
  [[nodiscard]] int32_t lanes_used();
  [[nodiscard]] int64_t largest_batch() const;

 private:
  // The share's steps that have the size of `step_sizes[number]`.
  [[nodiscard]] Range steps_at(size_t number) const;
  void find_offsets(int64_t first_lane, int64_t step_size);

  Share share_;
  int32_t lanes_;
  // Which of a step's sequences are the rank's. That depends only on the two members below.
  std::vector<int64_t> offsets_;
  int64_t first_lane_ = -1;
  int64_t step_size_ = 0;
};

}  // namespace tokenlane
