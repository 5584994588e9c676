// What an epoch has not given yet, as a tape to cut other rows from. What was given is the start of
// a permutation, so it is worked out and never stored.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "order/lane.h"

namespace tokenlane::order {

// The rows that an epoch's first draws have given. Immutable.
class Given {
 public:
  Given(std::shared_ptr<const Epoch> epoch, int64_t draws);

  [[nodiscard]] const Epoch& epoch() const { return *epoch_; }
  [[nodiscard]] bool has(int64_t row) const;
  // For rows that begin in one group.
  [[nodiscard]] int64_t count_in(Range rows) const;
  // As Tape::runs_of(), for what they leave.
  [[nodiscard]] std::vector<Range> runs_left(int64_t block) const;

 private:
  // Worked out when it is first needed, since a rank mostly keeps to a few lanes.
  struct Reached {
    std::once_flag once;
    std::unique_ptr<Lane> lane;
    Lane::Place place;
  };

  [[nodiscard]] const Reached& reached(int32_t lane) const;
  // Calls `show(lane, rows, place)` for each lane's share of those rows.
  void by_lane(Range rows, const auto& show) const;

  std::shared_ptr<const Epoch> epoch_;
  int64_t draws_;
  std::shared_ptr<std::vector<Reached>> lanes_;
};

class Rest final : public Tape {
 public:
  Rest(Given given, int64_t group_units);

  [[nodiscard]] std::vector<Range> runs_of(int64_t number) const override {
    return given_.runs_left(number);
  }
  [[nodiscard]] Fragments fragments_of(int64_t number) const override {
    return given_.epoch().tape().fragments_of(number);
  }

 private:
  Given given_;
};

}  // namespace tokenlane::order
