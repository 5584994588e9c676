#include "order/spread.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

namespace tokenlane::order {

int32_t Spread::part_at(int64_t number) const {
  return static_cast<int32_t>(std::ranges::upper_bound(edges_, number) - edges_.begin()) - 1;
}

int64_t Spread::turns_before(int32_t part, int64_t draw) const {
  for (Range left{0, parts()}; left.size() > 1;) {
    const Half half = half_with(part, left);
    draw = half.turns_before(draw);
    left = half.parts;
  }
  return draw;
}

int64_t Spread::draw_of(int32_t part, int64_t turn) const {
  std::vector<Half> halves;
  for (Range left{0, parts()}; left.size() > 1; left = halves.back().parts) {
    halves.push_back(half_with(part, left));
  }
  for (const Half& half : halves | std::views::reverse) {
    const Int128 draw = ((Int128{turn + 1} * half.total) - half.phase - 1) / half.size;
    turn = static_cast<int64_t>(std::min<Int128>(draw, kNever));
  }
  return turn;
}

void Spread::split(int64_t first, std::span<int64_t> items, std::vector<int64_t>& spare,
                   const OnPart& on_part) const {
  spare.resize(std::max(spare.size(), items.size()));
  split({0, parts()}, first, items, spare.data(), on_part);
}

// NOLINTNEXTLINE(misc-no-recursion): it is as deep as the sum of the sizes can be halved.
void Spread::split(Range parts, int64_t first, std::span<int64_t> items, int64_t* spare,
                   const OnPart& on_part) const {
  if (items.empty()) return;
  if (parts.size() == 1) {
    on_part(static_cast<int32_t>(parts.begin), first, items);
    return;
  }
  const auto [low, high] = halves_of(parts);
  const int64_t low_first = low.turns_before(first);
  auto rest = static_cast<int64_t>((Int128{first} * low.size) + low.phase -
                                   (Int128{low_first} * low.total));
  size_t lows = 0;
  size_t highs = 0;
  for (const int64_t item : items) {
    const bool is_low = rest >= high.size;
    rest += is_low ? -high.size : low.size;
    items[lows] = spare[highs] = item;
    ++(is_low ? lows : highs);
  }
  std::copy_n(spare, highs, items.subspan(lows).begin());
  split(low.parts, low_first, items.first(lows), spare, on_part);
  split(high.parts, first - low_first, items.subspan(lows), spare, on_part);
}

std::pair<Spread::Half, Spread::Half> Spread::halves_of(Range parts) const {
  const int64_t begin = edges_[parts.begin];
  const int64_t end = edges_[parts.end];
  const auto is_low = [&](int64_t edge) { return edge - begin < end - edge; };
  const auto inner = std::span(edges_).subspan(parts.begin + 1, parts.size() - 2);
  int64_t middle = parts.begin + 1 + (std::ranges::partition_point(inner, is_low) - inner.begin());
  // Of the two edges round the middle it takes the nearer.
  if (middle > parts.begin + 1 && edges_[middle] - begin > end - edges_[middle - 1]) --middle;

  const int64_t total = end - begin;
  const int64_t low = edges_[middle] - begin;
  // Halves that differ by one take turns strictly, the larger first, so ranks keep their lanes.
  const int64_t phase = std::abs(total - low - low) == 1
                            ? total / 2
                            : Random(key_.with(begin).with(end)).below(total);
  return {{{parts.begin, middle}, low, total, phase},
          {{middle, parts.end}, total - low, total, total - 1 - phase}};
}

Spread::Half Spread::half_with(int32_t part, Range parts) const {
  const auto [low, high] = halves_of(parts);
  return low.parts.holds(part) ? low : high;
}

}  // namespace tokenlane::order
