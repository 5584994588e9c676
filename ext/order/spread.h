#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "support/random.h"
#include "support/range.h"

namespace tokenlane::order {

// Shares out draws 0, 1, 2, ... among some parts, in proportion to their sizes and as evenly as can
// be. The parts are the sources of a mixture, or the lanes of a source.
//
// It halves the parts again and again, and each half gets its share of the draws, rounded. So any
// run of draws is within a few of each part's share, and any run as long as the sizes' sum has
// exactly each size. A part's turns count the draws that it has had. Immutable.
class Spread {
 public:
  // No draw is this far on.
  static constexpr int64_t kNever = int64_t{1} << 62;
  // Takes a part, the turn that it has first, and what belongs to each of its draws.
  using OnPart = std::function<void(int32_t, int64_t, std::span<int64_t>)>;

  // `edges` are the sums of the sizes, from 0. No size is 0.
  Spread(std::vector<int64_t> edges, Key key) : edges_(std::move(edges)), key_(key) {}

  [[nodiscard]] int32_t parts() const { return static_cast<int32_t>(edges_.size()) - 1; }
  // What the part has of the numbers below the sizes' sum.
  [[nodiscard]] Range range_of(int32_t part) const { return {edges_[part], edges_[part + 1]}; }
  [[nodiscard]] int32_t part_at(int64_t number) const;

  [[nodiscard]] int64_t turns_before(int32_t part, int64_t draw) const;
  // At most kNever.
  [[nodiscard]] int64_t draw_of(int32_t part, int64_t turn) const;
  // Sorts `items`, which belong to the draws from `first` on, by their parts, and shows each that
  // has any. `spare` is memory to work in.
  void split(int64_t first, std::span<int64_t> items, std::vector<int64_t>& spare,
             const OnPart& on_part) const;

 private:
  // Some of the parts, and their share of the draws that reach their side of the halving above.
  struct Half {
    Range parts;
    int64_t size = 1;
    int64_t total = 1;
    int64_t phase = 0;

    [[nodiscard]] int64_t turns_before(int64_t draw) const {
      return static_cast<int64_t>(((Int128{draw} * size) + phase) / total);
    }
  };

  [[nodiscard]] std::pair<Half, Half> halves_of(Range parts) const;
  [[nodiscard]] Half half_with(int32_t part, Range parts) const;
  void split(Range parts, int64_t first, std::span<int64_t> items, int64_t* spare,
             const OnPart& on_part) const;

  std::vector<int64_t> edges_;
  Key key_;
};

}  // namespace tokenlane::order
