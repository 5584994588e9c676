// Which of a step's sequences go to which rank.
#pragma once

#include <cstdint>
#include <vector>

#include "prefetch/share.h"

namespace tokenlane::order1 {

// Sorts a step by its lanes' numbers with their bits reversed, and cuts it evenly. A rank so keeps
// nearly the same lanes from step to step, at any world size. For one thread.
class Dealer {
 public:
  Dealer(Share share, int32_t lanes) : share_(std::move(share)), lanes_(lanes) {}

  // The rank's sequences, in rising order.
  void deal(int64_t step, std::vector<int64_t>& sequences);

  // How many lanes the rank ever reads.
  [[nodiscard]] int32_t lanes_used();

 private:
  void find_offsets(int64_t first_lane, int64_t step_size);

  Share share_;
  int32_t lanes_;
  // Which of a step's sequences are the rank's. That depends only on the two members below.
  std::vector<int64_t> offsets_;
  int64_t first_lane_ = -1;
  int64_t step_size_ = 0;
};

}  // namespace tokenlane::order1
