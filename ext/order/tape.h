// The units that an epoch has to give, end to end in storage order. Rows are cut from it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "order/edges.h"

namespace tokenlane::order {

// This one has all of a source's units, and the other kinds have some, so that a block may be
// empty. A lane visits a group of blocks as one. Immutable.
class Tape : public Edges {
 public:
  using Edges::Edges;

  // What the tape has of a block, in the block's stored units. No two of the runs touch.
  [[nodiscard]] virtual std::vector<Range> runs_of(int64_t number) const {
    return {{0, block(number).size()}};
  }
  // If there are any, those units are not the block's own but what these make.
  [[nodiscard]] virtual Fragments fragments_of(int64_t /*number*/) const { return {}; }
};

// Runs of stored units, as if there were no gaps between them.
class Runs {
 public:
  explicit Runs(std::vector<Range> runs);

  // Calls `show(stored, at)` for each run's share of `units`, which begins at unit `at`.
  void find(Range units, const auto& show) const {
    auto start = std::ranges::upper_bound(starts_, units.begin) - 1;
    for (; *start < units.end; ++start) {
      const Range own = units.within({start[0], start[1]});
      const int64_t shift = runs_[start - starts_.begin()].begin - *start;
      show(Range{own.begin + shift, own.end + shift}, own.begin);
    }
  }

 private:
  std::vector<Range> runs_;
  std::vector<int64_t> starts_{0};
};

}  // namespace tokenlane::order
