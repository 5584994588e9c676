// Which steps a rank takes part in, and their sequences.
#pragma once

#include <algorithm>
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
  [[nodiscard]] Range sequences_of(int64_t step) const {
    const StepsFrom& from =
        *(std::ranges::upper_bound(step_sizes, step, {}, &StepsFrom::first_step) - 1);
    const int64_t first = from.first_sequence + ((step - from.first_step) * from.step_size);
    return {first, first + from.step_size};
  }

  // Those of its steps that have the size of `step_sizes[number]`.
  [[nodiscard]] Range steps_at(size_t number) const {
    const bool is_last = number + 1 == step_sizes.size();
    return steps.within(
        {step_sizes[number].first_step, is_last ? steps.end : step_sizes[number + 1].first_step});
  }

  [[nodiscard]] int64_t largest_batch() const {
    int64_t largest = 0;
    for (size_t number = 0; number < step_sizes.size(); ++number) {
      if (!steps_at(number).empty()) largest = std::max(largest, step_sizes[number].step_size);
    }
    return largest / world_size;
  }
};

}  // namespace tokenlane
