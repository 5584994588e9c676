// One epoch of each source, each token once: which source and lane give which sequence.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "order1/ring.h"

namespace tokenlane::order1 {

// The sources' sequences are written one after another into a grid with a column for each lane, and
// read out row by row. To interleave the sources, each column spreads them evenly over its height,
// and the columns are shuffled. Sequences count from the epoch's first. Immutable.
class SingleEpoch {
 public:
  struct Turn {
    int32_t source = 0;
    int32_t lane = 0;
    int64_t number = 0;  // Among that lane's sequences of that source.
  };

  // `sequences` has the count of each source.
  SingleEpoch(Settings settings, const std::vector<int64_t>& sequences, bool interleaved);

  // Nothing past the end.
  [[nodiscard]] std::optional<Turn> turn_of(int64_t sequence) const;
  [[nodiscard]] int64_t turns_before(int32_t source, int32_t lane, int64_t sequence) const;

 private:
  // How many of a column's cells come before a sequence, as the grid is written.
  [[nodiscard]] int64_t cells_before(int64_t column, int64_t sequence) const;
  // How many are `source`'s, of the column's first `cells` that no earlier source has.
  [[nodiscard]] int64_t share(int32_t source, int64_t column, int64_t cells) const;

  int64_t lanes_;
  bool interleaved_;
  std::vector<int64_t> starts_{0};  // Where each source is written, then the end.
  std::vector<int32_t> columns_;    // In the order that they are read.
  std::vector<int32_t> places_;     // Of each column in that order.
};

}  // namespace tokenlane::order1
