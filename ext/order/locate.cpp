#include "order/locate.h"

#include <map>
#include <optional>

#include "order/stretch.h"

namespace tokenlane {

std::vector<std::pair<int32_t, int64_t>> locate(const Order& order,
                                                const std::vector<Range>& sequences) {
  Order::Drawer drawer(order);
  std::map<std::pair<int32_t, int32_t>, std::optional<Stretch>> stretches;
  std::vector<std::pair<int32_t, int64_t>> found;
  for (const Range& range : sequences) {
    for (int64_t sequence = range.begin; sequence < range.end; ++sequence) {
      const Draw draw = drawer.draw(sequence);
      if (draw.source == Draw::kFiller) continue;
      const int64_t position = draw.positions.begin;
      std::optional<Stretch>& stretch = stretches[{draw.source, draw.lane}];
      if (!stretch || !stretch->ahead().holds(position)) {
        const Ring& ring = order.rings()[draw.source];
        const int64_t epoch = ring.epoch_at(draw.lane, position);
        stretch.emplace(ring, draw.lane, epoch, ring.stretch_starts(epoch)[draw.lane]);
      }
      found.emplace_back(draw.source, stretch->visit_at(position).part.block);
    }
  }
  return found;
}

}  // namespace tokenlane
