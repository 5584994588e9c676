// The units that an epoch has to give, end to end in storage order. Rows are cut from it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "prefetch/packer.h"

namespace tokenlane::order {

// This one has all of a source's units, and the other kinds have some. Immutable.
class Tape {
 public:
  // Blocks are joined into groups of about `group_units`, which a lane visits as one.
  Tape(std::shared_ptr<const BlockStarts> starts, int64_t group_units);
  virtual ~Tape() = default;

  [[nodiscard]] int64_t size() const { return starts_->back(); }
  [[nodiscard]] int64_t group_units() const { return group_units_; }

  // The source's blocks, as they lie on the tape. On the other kinds, one may be empty.
  [[nodiscard]] Range blocks() const { return {0, std::ssize(*starts_) - 1}; }
  [[nodiscard]] Range block(int64_t number) const {
    return {(*starts_)[number], (*starts_)[number + 1]};
  }
  // It looks `among` those blocks.
  [[nodiscard]] int64_t block_at(int64_t unit, Range among) const;

  [[nodiscard]] int64_t groups() const { return std::ssize(*group_starts_) - 1; }
  [[nodiscard]] Range group(int64_t number) const {
    return {(*group_starts_)[number], (*group_starts_)[number + 1]};
  }
  [[nodiscard]] int64_t group_at(int64_t unit) const;

  // What the tape has of a block, in the block's stored units. No two of the runs touch.
  [[nodiscard]] virtual std::vector<Range> runs_of(int64_t number) const {
    return {{0, block(number).size()}};
  }
  // If there are any, those units are not the block's own but what these make.
  [[nodiscard]] virtual Fragments fragments_of(int64_t /*number*/) const { return {}; }

 private:
  std::shared_ptr<const BlockStarts> starts_;
  std::shared_ptr<const BlockStarts> group_starts_;
  int64_t group_units_;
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
