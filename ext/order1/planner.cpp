#include <algorithm>
#include <array>
#include <map>

#include "order1/dealer.h"
#include "order1/line.h"
#include "order1/order.h"
#include "order1/stretch.h"

namespace tokenlane::order1 {
namespace {

constexpr size_t kEpochsKept = 4;

// A range of a part's line: all of it, unless memory is short.
struct LinePortion final : Portion {
  LinePortion(const Ring& of, const Part& which, Range range) : ring(of), part(which), line(range) {
    block = part.block;
    units = part.units;
  }

  std::vector<Lot> lots(std::span<const int64_t> edges) override {
    std::vector<Lot> one;
    one.push_back(lay_out(ring, part, line, edges));
    return one;
  }

  const Ring& ring;
  Part part;
  Range line;
};

class LanePlanner final : public Planner {
 public:
  LanePlanner(const Order& order, const Job& job)
      : Planner(job),
        order_(order),
        dealer_(job.share, order.lanes()),
        drawer_(order),
        portions_held_(std::max(dealer_.lanes_used(), 1) * std::ssize(order.rings())),
        sources_(order.rings().size()) {}

 private:
  struct Lane {
    std::optional<Stretch> stretch;
    std::shared_ptr<Resident> held;
    Part part;  // Of what is held.
    Range line;
  };
  struct SourceState {
    std::vector<std::unique_ptr<Lane>> lanes;
    std::map<int64_t, std::vector<int64_t>> stretch_starts;  // By epoch, for the last few.
  };

  void deal(BatchPlan& plan) override {
    dealer_.deal(plan.step, sequences_);
    length_ = plan.length = order_.length_of(sequences_.front());
    turns_.clear();
    for (const int64_t sequence : sequences_) turns_.push_back(drawer_.draw(sequence));
    plan.rows.reserve(turns_.size());
    for (const Turn& turn : turns_) plan.rows.push_back({turn.sequence, turn.source});
  }

  bool plan_row(int32_t row, bool urgent) override {
    const Turn& turn = turns_[row];
    const int64_t end = std::min(turn.positions.end + job().packer.lookahead(),
                                 order_.last_position(turn.source, turn.lane));
    for (int64_t position = turn.positions.begin + units_done(); position < end;) {
      Lane& lane = lane_at(turn, position);
      const Visit& visit = lane.stretch->visit_at(position);
      const int64_t at = visit.line.begin + (position - visit.position);
      Range line{at, std::min(visit.line.end, at + (end - position))};
      if (!lane.held || lane.part != visit.part || !lane.line.holds(at)) {
        lane.held = nullptr;
        if (!hold(lane, turn.source, visit, line, urgent)) return false;
      }
      line = line.within(lane.line);
      add_span(lane.held, line, at == visit.line.begin);
      position += line.size();

      // Let go of a portion once the lane is done with it. A stretch's only part has two visits.
      const bool spent = line.end == std::min(visit.line.end, lane.line.end);
      const bool comes_again =
          lane.stretch->parts() == 1 && position < lane.stretch->positions().end;
      if (spent && !comes_again && position <= turn.positions.end) lane.held = nullptr;
    }
    return true;
  }

  Lane& lane_at(const Turn& turn, int64_t position) {
    SourceState& source = sources_[turn.source];
    source.lanes.resize(order_.lanes());
    std::unique_ptr<Lane>& lane = source.lanes[turn.lane];
    if (!lane) lane = std::make_unique<Lane>();
    if (lane->stretch && lane->stretch->ahead().holds(position)) return *lane;

    const Ring& ring = order_.rings()[turn.source];
    const int64_t epoch = ring.epoch_at(turn.lane, position);
    auto& starts = source.stretch_starts;
    if (!starts.contains(epoch)) {
      if (starts.size() == kEpochsKept) starts.erase(starts.begin());
      starts[epoch] = ring.stretch_starts(epoch);
    }
    lane->stretch.emplace(ring, turn.lane, epoch, starts[epoch][turn.lane]);
    return *lane;
  }

  bool hold(Lane& lane, int32_t source, const Visit& visit, Range needed, bool urgent) {
    const int64_t units = visit.part.units.size();
    Range line{0, units};
    const auto bytes = [&] {
      return job().packer.lot_bytes(source, visit.part.block, line.size());
    };
    const int64_t whole_bytes = bytes();
    const auto shrink_to = [&](int64_t most) {
      // Whole sequences, so that the next portion starts with a row. Buffers round up by an eighth.
      const int64_t fit = scale(units, std::max<int64_t>(most, 0), whole_bytes) / 9 * 8;
      const int64_t more = std::max<int64_t>(fit - needed.size(), 0) / length_ * length_;
      // With less than its part of this step, a lane would read one block again for each row.
      const int64_t least = ((std::ssize(turns_) / portions_held_) - 1) * length_;
      line = {needed.begin, std::min(needed.end + std::max(more, least), visit.line.end)};
    };

    const int64_t share = job().budget.held_bytes() / portions_held_;
    if (whole_bytes > share) shrink_to(share);
    if (bytes() > room()) {
      if (!urgent) return false;
      shrink_to(std::min(room(), share));
    }
    if (line.end < visit.line.end) {
      warn_of_tight_budget(line.size(), units, portions_held_ * whole_bytes);
    }
    auto portion = std::make_unique<LinePortion>(order_.rings()[source], visit.part, line);
    portion->source = source;
    lane.held = admit(std::move(portion), std::array{line.size()}).front();
    lane.part = visit.part;
    lane.line = line;
    return true;
  }

  const Order& order_;
  Dealer dealer_;
  Order::Drawer drawer_;
  int64_t portions_held_;  // One for each source in each lane of the rank.
  std::vector<SourceState> sources_;
  // Of the batch being planned.
  std::vector<int64_t> sequences_;
  std::vector<Turn> turns_;
  int64_t length_ = 1;
};

}  // namespace

std::unique_ptr<Planner> Order::planner(const Planner::Job& job) const {
  return std::make_unique<LanePlanner>(*this, job);
}

}  // namespace tokenlane::order1
