#pragma once

#include <cstdint>
#include <vector>

#include "order1/ring.h"

namespace tokenlane::order1 {

// What a lane reads of one part without a jump, as a range of the part's line: its pieces in their
// random order. A lane visits each part once, except the part that it starts in the middle of. It
// comes back for the front of that one last.
struct Visit {
  Part part;
  Range line;
  int64_t position = 0;  // The lane's position when it reads `line.begin`.

  [[nodiscard]] Range positions() const { return {position, position + line.size()}; }
};

// What one lane reads in one epoch, in the order that it reads it. The ring must outlive it.
class Stretch {
 public:
  // `start` is the lane's among Ring::stretch_starts(). The stretch must not be empty.
  Stretch(const Ring& ring, int32_t lane, int64_t epoch, int64_t start);

  [[nodiscard]] Range positions() const { return positions_; }
  [[nodiscard]] size_t parts() const { return order_.size(); }

  // The positions from the visit last returned on.
  [[nodiscard]] Range ahead() const { return {visit_.position, positions_.end}; }
  // The visit that holds `position`, which must be one of those.
  const Visit& visit_at(int64_t position);

 private:
  [[nodiscard]] Part part(size_t turn) const;

  const Ring& ring_;
  int64_t epoch_;
  Range positions_;
  Range arc_;  // In units of the ring. It may run past the end, and then wraps round.
  int64_t first_block_;
  std::vector<uint32_t> order_;  // Blocks, counted from the first.
  size_t turn_ = 0;              // Which entry of `order_` is being visited.
  Visit visit_;
};

}  // namespace tokenlane::order1
