// order1/ is the order of the runs that began in 0.1.0. It is here so that they go on with the same
// tokens, and nothing in it may change. README.md here has its rules.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "order1/mixture.h"
#include "order1/ring.h"
#include "order1/single_epoch.h"
#include "prefetch/order.h"

namespace tokenlane::order1 {

// Where one sequence's units come from.
struct Turn {
  int64_t sequence = 0;
  int32_t source = Draw::kFiller;
  int32_t lane = 0;
  Range positions;
};

// Immutable.
class Order final : public tokenlane::Order {
 public:
  // A `single_epoch` gives one epoch of each source, in turn or `interleaved`, and then filler. It
  // has one stage, whose arcs say only which sources are left out: those with an empty one.
  Order(Settings settings, std::vector<Ring> rings, std::vector<Stage> stages, bool single_epoch,
        bool interleaved = false);

  [[nodiscard]] int32_t lanes() const { return settings_.lanes; }
  [[nodiscard]] const std::vector<Ring>& rings() const { return rings_; }
  [[nodiscard]] int64_t length_of(int64_t sequence) const override {
    return mixture_.stage_of(sequence).length;
  }
  [[nodiscard]] std::unique_ptr<Planner> planner(const Planner::Job& job) const override;
  [[nodiscard]] std::vector<int64_t> locate(Range sequences) const override;
  [[nodiscard]] std::set<int64_t> find(const Sought& sought) const override;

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
    Turn draw(int64_t sequence);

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
  [[nodiscard]] Turn draw_in_single_epoch(int64_t sequence) const;

  Settings settings_;
  std::vector<Ring> rings_;
  int64_t first_sequence_;
  std::optional<SingleEpoch> single_epoch_;
  Mixture mixture_;
};

}  // namespace tokenlane::order1
