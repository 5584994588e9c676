// Which source each sequence comes from, and how far its lane has read that source.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "order1/ring.h"

namespace tokenlane::order1 {

// The weights share out a circle of this many points.
inline constexpr int64_t kCircle = int64_t{1} << 52;

// The sequences from `first_sequence` up to the next stage's.
struct Stage {
  int64_t first_sequence = 0;
  int64_t length = 1;  // Units in a sequence.
  // Each source's arc of the circle, in rising order. Sources since dropped leave gaps.
  std::vector<Range> arcs;
  bool is_filler = false;  // Every source has run out.
};

// In round j, lane l takes the source whose arc holds (u_l + j * alpha) mod the circle. The u_l are
// evenly spaced and shuffled, and alpha is the golden ratio's share of the circle. Immutable.
class Mixture {
 public:
  static constexpr int32_t kDropped = -1;

  Mixture(Settings settings, std::vector<Stage> stages);

  [[nodiscard]] const Stage& stage_of(int64_t sequence) const;
  [[nodiscard]] int32_t source_of(const Stage& stage, int32_t lane, int64_t round) const;
  // The units of `source` that `lane` takes before `round`, in logarithmic time.
  [[nodiscard]] int64_t position(int32_t source, int32_t lane, int64_t round) const;
  // The same within some rounds, if they were all of one stage.
  [[nodiscard]] int64_t taken(const Stage& stage, int32_t source, int32_t lane,
                              Range rounds) const {
    return stage.length * hits(stage.arcs[source], lane, rounds);
  }
  // Adds what those sequences take of each source, in all lanes.
  void add_units(Range sequences, std::span<int64_t> units) const;
  // How many of the lane's sequences come before `sequence`.
  [[nodiscard]] int64_t rounds_before(int32_t lane, int64_t sequence) const;

 private:
  [[nodiscard]] int64_t point(int32_t lane, int64_t round) const;
  [[nodiscard]] int64_t hits(Range arc, int32_t lane, Range rounds) const;
  [[nodiscard]] int64_t hits_in_all_lanes(Range arc, Range rounds) const;

  std::vector<Stage> stages_;
  std::vector<int64_t> origins_;  // u_l
  int64_t turn_ = 0;              // The u_l that the others are spaced from.
};

}  // namespace tokenlane::order1
