#pragma once

#include <cstdint>
#include <vector>

#include "order/ring.h"

namespace tokenlane {

// A run of one part's line that a lane reads without a jump. A part's line is its pieces in their
// random order. Each part is one leg, but for the one that the lane starts in: its rest comes last.
struct Leg {
  Part part;
  Range line;
  int64_t position = 0;  // The lane's, at `line.begin`.

  [[nodiscard]] Range positions() const { return {position, position + line.size()}; }
};

// What one lane reads in one epoch, in the order that it reads it. The ring must outlive it.
class Stretch {
 public:
  // `start` is the lane's among Ring::stretch_starts(). The stretch must not be empty.
  Stretch(const Ring& ring, int32_t lane, int64_t epoch, int64_t start);

  [[nodiscard]] Range positions() const { return positions_; }
  [[nodiscard]] size_t parts() const { return order_.size(); }

  // The positions from the leg last returned on.
  [[nodiscard]] Range ahead() const { return {leg_.position, positions_.end}; }
  // The leg that holds `position`, which must be one of those.
  const Leg& leg_at(int64_t position);

 private:
  [[nodiscard]] Part part(size_t place) const;

  const Ring& ring_;
  int64_t epoch_;
  Range positions_;
  Range arc_;  // Past the ring's end it counts on.
  int64_t first_block_;
  std::vector<uint32_t> order_;  // Blocks, counted from the first.
  size_t place_ = 0;             // Of the current leg's part in `order_`.
  Leg leg_;
};

}  // namespace tokenlane
