#include "catalog/axis.h"

#include <algorithm>

namespace tokenlane {

int64_t along(Axis axis, const SeekPoint& point) {
  const int64_t open_rows = point.carried > 0 ? 1 : 0;
  switch (axis) {
    case Axis::kTokens:
      return point.tokens;
    case Axis::kTokensAndEos:
      return point.tokens + point.documents - open_rows;
    case Axis::kDocuments:
      return point.documents - open_rows;
    default:
      return point.rows - open_rows;
  }
}

std::span<const SeekPoint> points_round(const SeekTable& table, Axis axis, Range range) {
  // A document or row is read from its start, which lies before a point that it runs across.
  const bool whole_rows = axis == Axis::kDocuments || axis == Axis::kRows;
  const auto is_before = [&](const SeekPoint& point) {
    return along(axis, point) + (whole_rows && point.carried > 0 ? 1 : 0) <= range.begin;
  };
  const auto is_short = [&](const SeekPoint& point) { return along(axis, point) < range.end; };
  return {std::ranges::partition_point(table.points, is_before) - 1,
          std::ranges::partition_point(table.points, is_short) + 1};
}

}  // namespace tokenlane
