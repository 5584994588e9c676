// Ranges within a chunk, and the seek points round them.
#pragma once

#include <cstdint>
#include <span>

#include "catalog/index.h"

namespace tokenlane {

// What a range within a chunk counts.
enum class Axis : uint8_t { kTokens, kTokensAndEos, kDocuments, kRows };

inline bool counts_tokens(Axis axis) {
  return axis == Axis::kTokens || axis == Axis::kTokensAndEos;
}

// How far along `axis` a point is. A row that runs across the point is still to come.
int64_t along(Axis axis, const SeekPoint& point);

// From the last point before `range` to the first after it. The range must lie in the chunk, and
// not be empty.
std::span<const SeekPoint> points_round(const SeekTable& table, Axis axis, Range range);

}  // namespace tokenlane
