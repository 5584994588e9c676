#include "order/order.h"

#include <algorithm>
#include <map>

#include "order/drawer.h"
#include "order/lane.h"

namespace tokenlane::order {

Order::Order(std::shared_ptr<const Mixture> mixture,
             const std::vector<std::optional<SourceSettings>>& sources)
    : mixture_(std::move(mixture)) {
  for (int32_t number = 0; number < std::ssize(sources); ++number) {
    if (!sources[number]) continue;
    sources_.emplace_back(*sources[number], *mixture_, number);
    in_mixture_.push_back(number);
  }
}

std::vector<int64_t> Order::locate(Range sequences) const {
  Drawer drawer(*this);
  std::map<std::pair<const Epoch*, int32_t>, Lane> lanes;
  std::vector<int64_t> found;
  for (const Turn& turn : drawer.turns_of(sequences)) {
    if (turn.source == Draw::kFiller) continue;
    const Epoch& epoch = **turn.epoch;
    int64_t row = epoch.rows();
    if (turn.lane != Turn::kNoLane) {
      row = lanes.try_emplace({&epoch, turn.lane}, epoch, turn.lane)
                .first->second.row_at(turn.number);
    }
    const int64_t unit = epoch.units_of(row).begin;
    const int64_t block = epoch.tape().block_at(unit, epoch.tape().blocks());
    const int64_t start = sources_[turn.source].whole().block(block).begin;
    found.insert(found.end(), {turn.source, block, start + unit - epoch.tape().block(block).begin});
  }
  return found;
}

std::set<int64_t> Order::find(const Sought& sought) const {
  const std::vector<Source::Cutting>& cuttings = sources_[sought.source].cuttings();
  const int64_t reached = mixture_->positions(sought.sequences)[in_mixture_[sought.source]];
  std::set<int64_t> found;
  for (auto cutting = cuttings.begin(); cutting != cuttings.end(); ++cutting) {
    const bool is_last = cutting + 1 == cuttings.end();
    find(sought, *cutting, is_last ? reached : std::min(reached, cutting[1].position), found);
  }
  return found;
}

// Among the rows that the cutting has given before position `end`.
void Order::find(const Sought& sought, const Source::Cutting& cutting, int64_t end,
                 std::set<int64_t>& found) const {
  const Source& source = sources_[sought.source];
  const int32_t number = in_mixture_[sought.source];
  const int64_t first = mixture_->legs().front().positions[number];
  std::shared_ptr<const Epoch> epoch;
  // The rows that hold those positions, as they lie and not as they come.
  const auto add = [&](Range positions) {
    const int64_t from =
        std::max<int64_t>(positions.begin - sought.lookahead - cutting.position, 0);
    for (int64_t row = cutting.position + from - (from % cutting.length); row < positions.end;
         row += cutting.length) {
      if (!epoch || !epoch->positions().holds(row)) epoch = source.epoch_at(cutting, row);
      const int64_t comes_at = epoch->position_of(epoch->draws_before(row));
      if (comes_at < first || comes_at >= end) continue;
      const int64_t sequence = mixture_->sequence_of(number, comes_at).value();
      const int64_t limit = mixture_->stage_of(sequence).limits[number];
      if (positions.begin < std::max(limit, epoch->positions().end)) found.insert(sequence);
    }
  };
  for (int64_t start = source.tape_start(cutting, std::max(first, cutting.position));
       start < end + sought.lookahead;) {
    if (sought.stop.stop_requested()) throw Cancelled();
    const Tape& tape = start == cutting.position ? *cutting.tape : source.whole();
    int64_t position = start + tape.block(sought.block).begin;
    for (const Range run : tape.runs_of(sought.block)) {
      for (const Range units : sought.units) {
        const Range own = units.within(run);
        if (!own.empty()) add({position + own.begin - run.begin, position + own.end - run.begin});
      }
      position += run.size();
    }
    start += tape.size();
  }
}

std::vector<int64_t> Order::sequences_of(int32_t source, std::span<const int64_t> rows) const {
  const Source::Cutting& cutting = sources_.at(source).cuttings().front();
  const auto epoch = sources_[source].epoch_at(cutting, cutting.position);
  std::vector<int64_t> sequences;
  for (const int64_t row : rows) {
    const int64_t position = epoch->position_of(row);
    sequences.push_back(mixture_->sequence_of(in_mixture_[source], position).value_or(-1));
  }
  return sequences;
}

}  // namespace tokenlane::order
