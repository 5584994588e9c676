#include <map>
#include <optional>
#include <utility>

#include "order1/order.h"
#include "order1/stretch.h"

namespace tokenlane::order1 {

// The unit is as far into the part as the sequence is into the part's shuffled line.
std::vector<int64_t> Order::locate(Range sequences) const {
  Drawer drawer(*this);
  std::map<std::pair<int32_t, int32_t>, std::optional<Stretch>> stretches;  // By source and lane.
  std::map<std::pair<int32_t, int64_t>, std::vector<int64_t>> starts;       // By source and epoch.
  std::vector<int64_t> found;
  for (int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
    const Turn draw = drawer.draw(sequence);
    if (draw.source == Draw::kFiller) continue;
    const Ring& ring = rings_[draw.source];
    const int64_t position = draw.positions.begin;
    std::optional<Stretch>& stretch = stretches[{draw.source, draw.lane}];
    if (!stretch || !stretch->ahead().holds(position)) {
      const int64_t epoch = ring.epoch_at(draw.lane, position);
      if (std::ssize(starts) > 4 * std::ssize(rings_)) starts.clear();
      std::vector<int64_t>& of_epoch = starts[{draw.source, epoch}];
      if (of_epoch.empty()) of_epoch = ring.stretch_starts(epoch);
      stretch.emplace(ring, draw.lane, epoch, of_epoch[draw.lane]);
    }
    const Visit& visit = stretch->visit_at(position);
    const int64_t unit = ring.block(visit.part.block).begin + visit.part.units.begin +
                         visit.line.begin + (position - visit.position);
    found.insert(found.end(), {draw.source, visit.part.block, unit});
  }
  return found;
}

}  // namespace tokenlane::order1
