// When the sources of a mixture reach their max_epochs.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "order1/mixture.h"

namespace tokenlane::order1 {

// How much more each lane may take of each source that has a limit. It is shown a run's stages in
// order. For one thread.
class Allowance {
 public:
  struct Overdraft {
    int64_t round = 0;
    int32_t source = 0;
  };

  // `max_epochs` has 0 for a source with no limit.
  Allowance(Settings settings, const std::vector<Ring>& rings,
            const std::vector<int64_t>& max_epochs);

  // The first round in which a lane would take more than it may, if the stage went on to sequence
  // `end`. Of several sources in that round, the first.
  [[nodiscard]] std::optional<Overdraft> first_overdraft(const Stage& stage, int64_t end) const;

  void spend(const Stage& stage, int64_t end);

 private:
  [[nodiscard]] Range rounds_of(int32_t lane, const Stage& stage, int64_t end) const;

  Mixture mixture_;
  std::vector<std::vector<int64_t>> units_left_;  // By source and lane. Empty with no limit.
};

}  // namespace tokenlane::order1
