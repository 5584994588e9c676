// All that the rest of tokenlane knows of an order.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <stop_token>
#include <vector>

#include "prefetch/planner.h"

namespace tokenlane {

// Some units of one block, to be found among the first `sequences`.
struct Sought {
  int32_t source = 0;
  int64_t block = 0;
  std::vector<Range> units;
  int64_t sequences = 0;
  int64_t lookahead = 0;
  // Reads the edges that Portion::lots() takes, for a range of the block's units.
  std::function<LargeVector<int64_t>(Range)> edges_in;
  std::stop_token stop;
  // In place of `units`, where a tape has only fragments of the block.
  std::function<std::vector<Range>(const Fragments&)> units_among;
};

// Makes sequence number i a pure function of the data's counts, the settings and i. It is
// arithmetic, with no I/O. Immutable.
class Order {
 public:
  virtual ~Order() = default;

  // The units in that sequence.
  [[nodiscard]] virtual int64_t length_of(int64_t sequence) const = 0;
  // The order must outlive it.
  [[nodiscard]] virtual std::unique_ptr<Planner> planner(const Planner::Job& job) const = 0;
  // Three numbers for each sequence but filler: its source, the block that it begins in, and about
  // which of the source's units it begins at.
  [[nodiscard]] virtual std::vector<int64_t> locate(Range sequences) const = 0;
  // The sequences that hold any of those units.
  [[nodiscard]] virtual std::set<int64_t> find(const Sought& sought) const = 0;
};

// For a sequence of a source that has since been dropped.
inline ConfigError source_is_dropped(int64_t sequence) {
  return ConfigError{text("sequence ", sequence, " came from a source that this loader does not",
                          " have. Give it that source again, with weight=0 if need be.")};
}

}  // namespace tokenlane
