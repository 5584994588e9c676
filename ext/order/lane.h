// The order in which one lane gives its rows.
//
// A lane sweeps through its groups `visits` times, in one random order. Of every `visits`
// consecutive rows, each sweep takes one at random, so rows that lie together come far apart. What
// a sweep takes of one group is a visit, and its slots are its rows in a random order.
//
// A lane starts at a random slot of its first visit, and comes back for the slots before it last.
// So the lanes do not all read at the same time.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>

#include "order/epoch.h"
#include "order/permutation.h"

namespace tokenlane::order {

struct Visit {
  int64_t number = 0;  // Among the lane's.
  int64_t sweep = 0;
  Range rows;  // All that the lane has of the group.
  Range slots;
  int64_t first_turn = 0;
  Permutation order;
  int64_t first_set = 0;  // Of `visits` rows. It takes one row of each set from here on.

  [[nodiscard]] Range turns() const { return {first_turn, first_turn + slots.size()}; }
};

// For one thread, but for its const methods. The epoch must outlive it.
class Lane {
 public:
  // How far the lane has come.
  struct Place {
    int64_t visit = 0;
    int64_t slot = 0;
    auto operator<=>(const Place&) const = default;
  };

  Lane(const Epoch& epoch, int32_t number);

  [[nodiscard]] Range rows() const { return rows_; }

  // Both are quickest for a turn in the visit last asked for, or in the next.
  const Visit& visit_at(int64_t turn);
  int64_t row_at(int64_t turn);
  int64_t turn_of(int64_t row);

  // The turn may be the one after the last.
  Place place_at(int64_t turn);
  [[nodiscard]] Place place_of(int64_t row) const;
  [[nodiscard]] bool is_before(int64_t row, Place place) const;
  // How many of `rows`, which begin in one group, come before that place.
  [[nodiscard]] int64_t count_before(Range rows, Place place) const;
  // Calls `show(row)` for each of those.
  void show_before(Range rows, Place place, const std::function<void(int64_t)>& show) const;

 private:
  [[nodiscard]] int64_t sweep_of(int64_t visit) const { return visit / groups_.size() % visits_; }
  [[nodiscard]] int64_t last_visit() const { return visits_ * groups_.size(); }
  // The row that a sweep takes of a set.
  [[nodiscard]] int64_t row_of(int64_t set, int64_t sweep) const;
  // The sets of which it takes one of those rows.
  [[nodiscard]] Range sets_in(Range rows, int64_t sweep) const;
  // Where in each sweep the row's group comes.
  [[nodiscard]] int64_t rank_of(int64_t row) const;
  // The number of the visit that it is a slot of.
  [[nodiscard]] int64_t visit_of(int64_t row) const;
  [[nodiscard]] Visit visit(int64_t number, int64_t first_turn) const;
  // Calls `show(sets, sweep)` for the sets whose rows, of those in one group, come before `place`.
  void sets_before(Range rows, Place place, const auto& show) const;
  [[nodiscard]] int64_t first_turn_of(int64_t sweep) const;

  const Epoch& epoch_;
  int64_t visits_;
  Key sweeps_key_;
  Range rows_;
  Range groups_;
  Permutation group_order_;
  int64_t skipped_ = 0;  // The slots of the first visit that come last.
  Visit visit_;
};

}  // namespace tokenlane::order
