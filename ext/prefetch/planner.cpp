#include "prefetch/planner.h"

#include <algorithm>

namespace tokenlane {
namespace {

constexpr size_t kEpochsKept = 4;

}  // namespace

Planner::Planner(const Order& order, const Packer& packer, const Share& share, const Budget& budget,
                 const Workspace& workspace)
    : order_(order),
      packer_(packer),
      budget_(budget),
      workspace_(workspace),
      dealer_(share, order.lanes()),
      drawer_(order),
      portions_held_(std::max(dealer_.lanes_used(), 1) * std::ssize(order.rings())),
      sources_(order.rings().size()),
      step_(share.steps.begin),
      end_step_(share.steps.end) {}

std::optional<PlannedBatch> Planner::next(bool urgent) {
  if (batch_.plan.rows.empty()) begin_batch();
  for (; row_ < std::ssize(batch_.plan.rows); ++row_, units_done_ = 0) {
    const Draw& draw = batch_.plan.rows[row_];
    if (draw.source != Draw::kFiller && !plan_row(draw, urgent)) return std::nullopt;
  }
  ++step_;
  return std::exchange(batch_, {});
}

void Planner::begin_batch() {
  dealer_.deal(step_, sequences_);
  batch_.plan.step = step_;
  batch_.plan.length = order_.length_of(sequences_.front());
  batch_.plan.rows.reserve(sequences_.size());
  batch_.plan.spans.reserve(sequences_.size() + 2);
  batch_.portions.reserve(sequences_.size() + 2);
  for (const int64_t sequence : sequences_) batch_.plan.rows.push_back(drawer_.draw(sequence));
  row_ = 0;
}

bool Planner::plan_row(const Draw& draw, bool urgent) {
  const int64_t end = std::min(draw.positions.end + packer_.lookahead(),
                               order_.last_position(draw.source, draw.lane));
  for (int64_t position = draw.positions.begin + units_done_; position < end;) {
    Lane& lane = lane_at(draw, position);
    const Visit& visit = lane.stretch->visit_at(position);
    const int64_t at = visit.line.begin + (position - visit.position);
    Range line{at, std::min(visit.line.end, at + (end - position))};
    if (!lane.held || lane.held->portion.part != visit.part || !lane.held->portion.line.holds(at)) {
      lane.held = nullptr;
      lane.held = admit(draw.source, visit, line, urgent);
      if (!lane.held) return false;
      batch_.to_load.push_back(lane.held);
    }
    line = line.within(lane.held->portion.line);
    batch_.plan.spans.push_back(
        {.line = line, .row = row_, .starts_visit = at == visit.line.begin});
    batch_.portions.push_back(lane.held);
    position += line.size();
    units_done_ += line.size();

    // Let go of a portion as soon as the lane is done with it. A stretch's only part has two
    // visits.
    const bool spent = line.end == std::min(visit.line.end, lane.held->portion.line.end);
    const bool comes_again = lane.stretch->parts() == 1 && position < lane.stretch->positions().end;
    if (spent && !comes_again && position <= draw.positions.end) lane.held = nullptr;
  }
  return true;
}

Planner::Lane& Planner::lane_at(const Draw& draw, int64_t position) {
  SourceState& source = sources_[draw.source];
  source.lanes.resize(order_.lanes());
  std::unique_ptr<Lane>& lane = source.lanes[draw.lane];
  if (!lane) lane = std::make_unique<Lane>();
  if (lane->stretch && lane->stretch->ahead().holds(position)) return *lane;

  const Ring& ring = order_.rings()[draw.source];
  const int64_t epoch = ring.epoch_at(draw.lane, position);
  auto& starts = source.stretch_starts;
  if (!starts.contains(epoch)) {
    if (starts.size() == kEpochsKept) starts.erase(starts.begin());
    starts[epoch] = ring.stretch_starts(epoch);
  }
  lane->stretch.emplace(ring, draw.lane, epoch, starts[epoch][draw.lane]);
  return *lane;
}

std::shared_ptr<Resident> Planner::admit(int32_t source, const Visit& visit, Range needed,
                                         bool urgent) {
  if (workspace_.stop.stop_requested()) throw Cancelled();
  Portion portion{source, visit.part, {0, visit.part.units.size()}};
  const int64_t whole_bytes = packer_.portion_bytes(portion);
  const auto shrink_to = [&](int64_t bytes) {
    // Whole sequences, so that the next portion starts with a row. Buffers round up by an eighth.
    const int64_t length = batch_.plan.length;
    const int64_t units = scale(visit.part.units.size(), std::max<int64_t>(bytes, 0), whole_bytes);
    const int64_t more = std::max<int64_t>((units / 9 * 8) - needed.size(), 0) / length * length;
    portion.line = {needed.begin, std::min(needed.end + more, visit.line.end)};
    return packer_.portion_bytes(portion);
  };

  const int64_t share = budget_.share(portions_held_);
  int64_t bytes = whole_bytes <= share ? whole_bytes : shrink_to(share);
  const int64_t room = budget_.portion_bytes - resident_bytes_;
  if (bytes > room) {
    if (!urgent) return nullptr;
    bytes = shrink_to(std::min(room, share));
  }
  if (portion.line.end < visit.line.end) {
    workspace_.meter->raise(Notice::kTightBudget, [&] {
      return text("memory_budget has room for only ",
                  portion.line.size() * 100 / visit.part.units.size(), "% of each of the ",
                  portions_held_, " parts that this rank reads at once, so each is read about ",
                  divide_up(visit.part.units.size(), portion.line.size()),
                  " times. The batches are the same. A memory_budget of about ",
                  divide_up(budget_.enough(portions_held_, whole_bytes), kMiB), "MiB avoids it.");
    });
  }
  return std::make_shared<Resident>(portion, bytes, resident_bytes_);
}

}  // namespace tokenlane
