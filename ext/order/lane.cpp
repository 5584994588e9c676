#include "order/lane.h"

#include <algorithm>

namespace tokenlane::order {

Lane::Lane(const Epoch& epoch, int32_t number)
    : epoch_(epoch),
      visits_(epoch.shuffle().visits),
      sweeps_key_(epoch.key(Purpose::kSweeps)),
      rows_(epoch.lanes().range_of(number)),
      groups_{epoch.tape().group_at(epoch.units_of(rows_.begin).begin),
              epoch.tape().group_at(epoch.units_of(rows_.end - 1).begin) + 1} {
  if (epoch.shuffle().key) {
    group_order_ = {groups_.size(), epoch.key(Purpose::kGroups).with(rows_.begin)};
    // A lane of one visit would only read its group twice.
    const int64_t slots = last_visit() > 1 ? visit(0, 0).slots.size() : 0;
    skipped_ = Random(epoch.key(Purpose::kStart).with(rows_.begin)).below(slots);
  }
  visit_ = visit(0, 0);
}

const Visit& Lane::visit_at(int64_t turn) {
  if (visit_.turns().holds(turn)) return visit_;
  if (turn != visit_.turns().end) {  // Pass over whole sweeps.
    int64_t sweep = visits_;
    while (first_turn_of(sweep) > turn) --sweep;
    if (turn < visit_.first_turn || visit_.number < sweep * groups_.size()) {
      visit_ = visit(sweep * groups_.size(), first_turn_of(sweep));
    }
  }
  while (turn >= visit_.turns().end) visit_ = visit(visit_.number + 1, visit_.turns().end);
  return visit_;
}

int64_t Lane::row_at(int64_t turn) {
  const int64_t slot = place_at(turn).slot;
  return row_of(visit_.first_set + visit_.order.at(slot), visit_.sweep);
}

int64_t Lane::turn_of(int64_t row) {
  const Place place = place_of(row);
  const int64_t sweep = place.visit / groups_.size();
  visit_ = visit(sweep * groups_.size(), first_turn_of(sweep));
  while (visit_.number < place.visit) visit_ = visit(visit_.number + 1, visit_.turns().end);
  return visit_.first_turn + place.slot - visit_.slots.begin;
}

Lane::Place Lane::place_at(int64_t turn) {
  if (turn == rows_.size()) return {last_visit() + 1};
  visit_at(turn);
  return {visit_.number, visit_.slots.begin + turn - visit_.first_turn};
}

Lane::Place Lane::place_of(int64_t row) const {
  const Visit own = visit(visit_of(row), 0);
  const int64_t slot = own.order.place_of((row / visits_) - own.first_set);
  return {own.slots.holds(slot) ? own.number : last_visit(), slot};
}

bool Lane::is_before(int64_t row, Place place) const {
  const int64_t number = visit_of(row);
  return number != 0 && number != place.visit ? number < place.visit : place_of(row) < place;
}

int64_t Lane::visit_of(int64_t row) const {
  const int64_t sweep = (row + visits_ - row_of(row / visits_, 0)) % visits_;
  return (sweep * groups_.size()) + rank_of(row);
}

void Lane::sets_before(Range rows, Place place, const auto& show) const {
  for (int64_t number = rank_of(rows.begin); number < last_visit() && number <= place.visit;
       number += groups_.size()) {
    const int64_t sweep = sweep_of(number);
    const Range sets = sets_in(rows, sweep);
    if (number != 0 && number != place.visit) {
      show(sets, sweep);
      continue;
    }
    const Visit own = visit(number, 0);
    for (int64_t set = sets.begin; set < sets.end; ++set) {
      const int64_t slot = own.order.place_of(set - own.first_set);
      if (Place{own.slots.holds(slot) ? number : last_visit(), slot} < place) {
        show(Range{set, set + 1}, sweep);
      }
    }
  }
}

int64_t Lane::count_before(Range rows, Place place) const {
  int64_t count = 0;
  sets_before(rows, place, [&](Range sets, int64_t /*sweep*/) { count += sets.size(); });
  return count;
}

void Lane::show_before(Range rows, Place place, const std::function<void(int64_t)>& show) const {
  sets_before(rows, place, [&](Range sets, int64_t sweep) {
    for (int64_t set = sets.begin; set < sets.end; ++set) show(row_of(set, sweep));
  });
}

int64_t Lane::row_of(int64_t set, int64_t sweep) const {
  const int64_t place = sweep + Random(sweeps_key_.with(set)).below(visits_);
  return (set * visits_) + (place < visits_ ? place : place - visits_);
}

Range Lane::sets_in(Range rows, int64_t sweep) const {
  const auto sets_before = [&](int64_t row) {
    return (row / visits_) + (row_of(row / visits_, sweep) < row ? 1 : 0);
  };
  return {sets_before(rows.begin), sets_before(rows.end)};
}

int64_t Lane::rank_of(int64_t row) const {
  return group_order_.place_of(epoch_.tape().group_at(epoch_.units_of(row).begin) - groups_.begin);
}

Visit Lane::visit(int64_t number, int64_t first_turn) const {
  const int64_t group = groups_.begin + group_order_.at(number % groups_.size());
  const Range rows = epoch_.rows_in(epoch_.tape().group(group)).within(rows_);
  const int64_t sweep = sweep_of(number);
  const Range sets = sets_in(rows, sweep);
  const Range slots{number == 0 ? skipped_ : 0, number == last_visit() ? skipped_ : sets.size()};
  Permutation order;
  if (epoch_.shuffle().key) {
    order = {sets.size(), epoch_.key(Purpose::kSlots).with(rows.begin).with(sweep)};
  }
  return {number, sweep, rows, slots, first_turn, order, sets.begin};
}

int64_t Lane::first_turn_of(int64_t sweep) const {
  int64_t turn = sweep == 0 ? 0 : -skipped_;
  while (sweep-- > 0) turn += sets_in(rows_, sweep).size();
  return turn;
}

}  // namespace tokenlane::order
