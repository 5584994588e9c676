#pragma once

#include <algorithm>
#include <cstdint>

namespace tokenlane {

// Wide enough for the product of two counts.
using Int128 = __int128;

// The numbers from `begin` up to, and without, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return end <= begin; }
  [[nodiscard]] bool holds(int64_t number) const { return begin <= number && number < end; }
  [[nodiscard]] bool covers(Range other) const {
    return begin <= other.begin && other.begin <= other.end && other.end <= end;
  }
  [[nodiscard]] Range within(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  bool operator==(const Range&) const = default;
};

// For a `count` that is not negative.
inline int64_t divide_up(int64_t count, int64_t by) { return (count + by - 1) / by; }

// `total * share / shares`, rounded down, without overflow.
inline int64_t scale(int64_t total, int64_t share, int64_t shares) {
  return static_cast<int64_t>(Int128{total} * share / shares);
}

}  // namespace tokenlane
