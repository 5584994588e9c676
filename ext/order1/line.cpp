#include "order1/line.h"

#include <numeric>

namespace tokenlane::order1 {

Lot lay_out(const Ring& ring, const Part& part, Range line, std::span<const int64_t> edges) {
  LargeVector<int32_t> pieces(edges.empty() ? part.units.size() : edges.size() - 1);
  std::iota(pieces.begin(), pieces.end(), 0);
  if (auto random = ring.random_for_pieces(part)) random->shuffle(std::span(pieces));

  Lot takes;
  if (line.size() == part.units.size()) takes.reserve(pieces.size());
  int64_t next = 0;
  for (const int32_t piece : pieces) {
    if (next >= line.end) break;
    const int64_t first = edges.empty() ? part.units.begin + piece : edges[piece];
    const int64_t size = edges.empty() ? 1 : edges[piece + 1] - first;
    if (const Range kept = line.within({next, next + size}); !kept.empty()) {
      takes.push_back({static_cast<int32_t>(first + kept.begin - next),
                       static_cast<int32_t>(kept.size()), kept.begin, kept.begin > next});
    }
    next += size;
  }
  return takes;
}

}  // namespace tokenlane::order1
