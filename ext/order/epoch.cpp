#include "order/epoch.h"

#include <algorithm>
#include <bit>

#include "order/lane.h"

namespace tokenlane::order {
namespace {

// Equal stretches let ranks keep their lanes, but each cuts a group, which is then read twice.
constexpr int64_t kLeastGroupsInStretch = 8;

}  // namespace

Epoch::Epoch(std::shared_ptr<const Tape> tape, int64_t position, int64_t offset, int64_t length,
             Shuffle shuffle)
    : tape_(std::move(tape)),
      position_(position),
      offset_(offset),
      length_(length),
      rows_(std::max<int64_t>(tape_->size() - offset, 0) / length),
      shuffle_(std::move(shuffle)),
      lanes_(shuffle_.lane_edges.empty() ? lane_edges() : shuffle_.lane_edges,
             key(Purpose::kTurns)) {}

int64_t Epoch::position_of(int64_t row) const {
  if (row < rows_) {
    const int32_t lane = lanes_.part_at(row);
    row = lanes_.draw_of(lane, Lane(*this, lane).turn_of(row));
  }
  return position_ + units_of(row).begin;
}

std::vector<int64_t> Epoch::lane_edges() const {
  const int64_t lanes = std::min<int64_t>(shuffle_.lanes, tape_->groups());
  const int64_t stretches = std::clamp<int64_t>(tape_->groups() / kLeastGroupsInStretch, 1, lanes);
  std::vector<int64_t> edges{0};
  if (rows_ > 0) cut({0, rows_}, lanes, std::bit_floor<uint64_t>(stretches), edges);
  return edges;
}

// It cuts at the very middle until it has the stretches, and then only between groups.
// NOLINTNEXTLINE(misc-no-recursion): it is as deep as the lanes can be halved.
void Epoch::cut(Range rows, int64_t lanes, int64_t stretches, std::vector<int64_t>& edges) const {
  int64_t middle = rows.begin;
  if (stretches > 1) {
    const int64_t coin = Random(key(Purpose::kCuts).with(rows.begin).with(rows.end)).below(2);
    middle += (rows.size() + coin) / 2;
  } else if (lanes > 1) {
    middle = group_edge_near(rows.begin + scale(rows.size(), lanes / 2, lanes), rows);
  }
  if (middle <= rows.begin || middle >= rows.end) {
    edges.push_back(rows.end);
    return;
  }
  cut({rows.begin, middle}, lanes / 2, stretches / 2, edges);
  cut({middle, rows.end}, lanes - (lanes / 2), stretches / 2, edges);
}

// One inside `rows`, if the row's group has any.
int64_t Epoch::group_edge_near(int64_t row, Range rows) const {
  const Range group = rows_in(tape_->group(tape_->group_at(units_of(row).begin)));
  if (group.begin <= rows.begin) return group.end;
  return group.end >= rows.end || row - group.begin <= group.end - row ? group.begin : group.end;
}

}  // namespace tokenlane::order
