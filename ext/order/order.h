// order/ makes sequence number i a pure function of the data's counts, the settings and i. It is
// arithmetic, with no I/O.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "order/mixture.h"
#include "order/ring.h"
#include "order/single_epoch.h"

namespace tokenlane {

// Where one sequence's units come from.
struct Draw {
  static constexpr int32_t kFiller = -1;

  int64_t sequence = 0;
  int32_t source = kFiller;  // Filler comes after the end of the data, and has no units.
  int32_t lane = 0;
  Range positions;
};

// Immutable.
class Order {
 public:
  // A `single_epoch` gives one epoch of each source, in turn or `interleaved`, and then filler. It
  // has one stage, whose arcs say only which sources are left out: those with an empty one.
  Order(OrderSettings settings, std::vector<Ring> rings, std::vector<Stage> stages,
        bool single_epoch, bool interleaved = false);

  [[nodiscard]] int32_t lanes() const { return settings_.lanes; }
  [[nodiscard]] const std::vector<Ring>& rings() const { return rings_; }
  [[nodiscard]] int64_t length_of(int64_t sequence) const {
    return mixture_.stage_of(sequence).length;
  }
  // The position that no draw goes past.
  [[nodiscard]] int64_t last_position(int32_t source, int32_t lane) const;
  // The position at which the lane stands once the job has taken `sequences`.
  [[nodiscard]] int64_t position(int32_t source, int32_t lane, int64_t sequences) const;
  // What those sequences take of each source, in time that does not grow with their number.
  [[nodiscard]] std::vector<int64_t> units_in(Range sequences) const;
  // The sequence that holds a position, which must be one of the first `sequences`.
  [[nodiscard]] int64_t sequence_at(int32_t source, int32_t lane, int64_t at,
                                    int64_t sequences) const;

  // Makes draws in constant time each, by remembering where the lanes stand. For one thread.
  class Drawer {
   public:
    explicit Drawer(const Order& order) : order_(order), lanes_(order.lanes()) {}

    // Throws ConfigError if the sequence came from a source that has been dropped.
    Draw draw(int64_t sequence);

   private:
    struct Lane {
      int64_t round = 0;
      std::vector<int64_t> positions;  // By source, at `round`; -1 where not known.
    };
    void advance(int32_t number, int64_t round);

    const Order& order_;
    std::vector<Lane> lanes_;
  };

 private:
  [[nodiscard]] Draw draw_in_single_epoch(int64_t sequence) const;

  OrderSettings settings_;
  std::vector<Ring> rings_;
  int64_t first_sequence_;
  std::optional<SingleEpoch> single_epoch_;
  Mixture mixture_;
};

}  // namespace tokenlane
