// Which source each sequence comes from, and how far that source has come. It needs no data.
//
// A source's position counts the units that it has given, over all its epochs.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "order/spread.h"

namespace tokenlane::order {

// The sequences from `first_sequence` up to the next stage's. Each vector is by source.
struct Stage {
  int64_t first_sequence = 0;
  int64_t length = 1;            // The units in a sequence.
  std::vector<int64_t> weights;  // Their sum is at most 2^62.
  std::vector<int64_t> limits;   // The position at which each stops.
  bool in_turn = false;          // Whether each source runs to its limit before the next begins.
};

// Immutable.
class Mixture {
 public:
  // Sequences with the same sources. It ends with its stage, or where one would pass its limit.
  struct Leg {
    int64_t first_sequence = 0;
    size_t stage = 0;
    std::vector<int64_t> positions;  // At its start.
  };
  // Consecutive rows of one source.
  struct Rows {
    int32_t source = 0;
    int64_t position = 0;
    const Stage& stage;
    std::span<int64_t> sequences;
  };

  // `positions` are those at the first stage's start.
  Mixture(Key key, std::vector<Stage> stages, std::vector<int64_t> positions);

  [[nodiscard]] const std::vector<Leg>& legs() const { return legs_; }
  [[nodiscard]] const Stage& stage_of(const Leg& leg) const { return stages_[leg.stage]; }
  [[nodiscard]] const Stage& stage_of(int64_t sequence) const { return stage_of(leg_of(sequence)); }

  // Of each source, before that sequence.
  [[nodiscard]] std::vector<int64_t> positions(int64_t sequence) const;
  // The sequence that holds a position, if any ever does.
  [[nodiscard]] std::optional<int64_t> sequence_of(int32_t source, int64_t position) const;
  // The runs of sequences that are filler, since no source is left. The last may end at kNever.
  [[nodiscard]] std::vector<Range> filler() const;
  // Shows all those sequences but filler. `numbers` and `spare` are memory to work in.
  void split(Range sequences, std::vector<int64_t>& numbers, std::vector<int64_t>& spare,
             const std::function<void(const Rows&)>& show) const;

 private:
  // The sources that take part in a leg.
  struct Parts {
    std::vector<int32_t> sources;
    Spread spread;
  };

  [[nodiscard]] const Leg& leg_of(int64_t sequence) const;
  [[nodiscard]] int64_t end_of(const Leg& leg) const;
  [[nodiscard]] Parts parts_of(const Leg& leg) const;
  [[nodiscard]] int64_t first_excess(const Leg& leg) const;

  Key key_;
  std::vector<Stage> stages_;
  std::vector<Leg> legs_;
};

}  // namespace tokenlane::order
