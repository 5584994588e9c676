#include <algorithm>

#include "order1/line.h"
#include "order1/order.h"
#include "order1/stretch.h"

namespace tokenlane::order1 {
namespace {

class Search {
 public:
  Search(const Order& order, const Sought& sought)
      : order_(order), sought_(sought), ring_(order.rings()[sought.source]) {}

  std::set<int64_t> run() && {
    std::vector<int64_t> reached(order_.lanes());
    int64_t epochs = 0;
    for (int32_t lane = 0; lane < order_.lanes(); ++lane) {
      reached[lane] = std::min(position(lane, sought_.sequences) + sought_.lookahead,
                               order_.last_position(sought_.source, lane));
      if (reached[lane] > 0) epochs = std::max(epochs, ring_.epoch_at(lane, reached[lane] - 1) + 1);
    }
    for (int64_t epoch = 0; epoch < epochs; ++epoch) {
      if (sought_.stop.stop_requested()) throw Cancelled();
      const std::vector<int64_t> starts = ring_.stretch_starts(epoch);
      for (int32_t lane = 0; lane < order_.lanes(); ++lane) {
        const Range positions = ring_.positions(lane, epoch);
        if (positions.empty() || !touches({starts[lane], starts[lane] + positions.size()}))
          continue;
        Stretch stretch(ring_, lane, epoch, starts[lane]);
        for (int64_t at = positions.begin; at < std::min(positions.end, reached[lane]);) {
          const Visit& visit = stretch.visit_at(at);
          if (visit.part.block == sought_.block) search_visit(visit, lane, reached[lane]);
          at = visit.positions().end;
        }
      }
    }
    return std::move(found_);
  }

 private:
  [[nodiscard]] int64_t position(int32_t lane, int64_t sequences) const {
    return order_.position(sought_.source, lane, sequences);
  }

  [[nodiscard]] bool touches(Range arc) const {
    const Range units = ring_.block(sought_.block);
    return !arc.within(units).empty() || arc.end - ring_.units() > units.begin;
  }

  void search_visit(const Visit& visit, int32_t lane, int64_t reached) {
    const auto is_apart = [&](Range units) { return units.within(visit.part.units).empty(); };
    if (std::ranges::all_of(sought_.units, is_apart)) return;
    const LargeVector<int64_t> edges = sought_.edges_in(visit.part.units);
    for (const Take& take : lay_out(ring_, visit.part, visit.line, edges)) {
      for (const Range units : sought_.units) {
        const Range own = units.within(take.units());
        const int64_t shift = visit.position - visit.line.begin + take.at - take.first;
        const Range positions{own.begin + shift, std::min(own.end + shift, reached)};
        if (!positions.empty()) add(lane, positions);
      }
    }
  }

  void add(int32_t lane, Range positions) {
    const int64_t end = std::min(positions.end, position(lane, sought_.sequences));
    for (int64_t at = std::max<int64_t>(positions.begin - sought_.lookahead, 0); at < end;) {
      const int64_t sequence = order_.sequence_at(sought_.source, lane, at, sought_.sequences);
      found_.insert(sequence);
      at = position(lane, sequence + 1);
    }
  }

  const Order& order_;
  const Sought& sought_;
  const Ring& ring_;
  std::set<int64_t> found_;
};

}  // namespace

std::set<int64_t> Order::find(const Sought& sought) const { return Search(*this, sought).run(); }

}  // namespace tokenlane::order1
