#include "order1/order.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace tokenlane::order1 {

namespace {

std::vector<int64_t> sequences_in(const std::vector<Ring>& rings, const Stage& stage) {
  std::vector<int64_t> counts(rings.size());
  for (size_t i = 0; i < rings.size(); ++i) {
    if (!stage.arcs[i].empty()) counts[i] = divide_up(rings[i].units(), stage.length);
  }
  return counts;
}

}  // namespace

Order::Order(Settings settings, std::vector<Ring> rings, std::vector<Stage> stages,
             bool single_epoch, bool interleaved)
    : settings_(settings),
      rings_(std::move(rings)),
      first_sequence_(stages.front().first_sequence),
      mixture_(settings, std::move(stages)) {
  if (single_epoch) {
    single_epoch_.emplace(settings, sequences_in(rings_, mixture_.stage_of(first_sequence_)),
                          interleaved);
  }
}

int64_t Order::last_position(int32_t source, int32_t lane) const {
  return single_epoch_ ? rings_[source].positions(lane, 0).end
                       : std::numeric_limits<int64_t>::max();
}

int64_t Order::position(int32_t source, int32_t lane, int64_t sequences) const {
  if (!single_epoch_)
    return mixture_.position(source, lane, mixture_.rounds_before(lane, sequences));
  const int64_t turns = single_epoch_->turns_before(source, lane, sequences - first_sequence_);
  return std::min(turns * settings_.stride, last_position(source, lane));
}

std::vector<int64_t> Order::units_in(Range sequences) const {
  std::vector<int64_t> units(rings_.size());
  if (!single_epoch_) {
    mixture_.add_units(sequences, units);
  } else if (sequences.size() < lanes() * std::ssize(rings_)) {
    for (int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
      const Turn draw = draw_in_single_epoch(sequence);
      if (draw.source != Draw::kFiller) units[draw.source] += draw.positions.size();
    }
  } else {
    for (int32_t source = 0; source < std::ssize(units); ++source) {
      for (int32_t lane = 0; lane < lanes(); ++lane) {
        units[source] +=
            position(source, lane, sequences.end) - position(source, lane, sequences.begin);
      }
    }
  }
  return units;
}

int64_t Order::sequence_at(int32_t source, int32_t lane, int64_t at, int64_t sequences) const {
  return *std::ranges::partition_point(
      std::views::iota(int64_t{0}, sequences),
      [&](int64_t sequence) { return position(source, lane, sequence + 1) <= at; });
}

Turn Order::draw_in_single_epoch(int64_t sequence) const {
  const auto turn = single_epoch_->turn_of(sequence - first_sequence_);
  if (!turn) return {.sequence = sequence};
  const int64_t begin = turn->number * settings_.stride;
  const int64_t end = std::min(begin + settings_.stride, last_position(turn->source, turn->lane));
  return {sequence, turn->source, turn->lane, {begin, end}};
}

Turn Order::Drawer::draw(int64_t sequence) {
  if (order_.single_epoch_) return order_.draw_in_single_epoch(sequence);
  const auto lane = static_cast<int32_t>(sequence % order_.lanes());
  const int64_t round = sequence / order_.lanes();
  const Stage& stage = order_.mixture_.stage_of(sequence);
  if (stage.is_filler) return {.sequence = sequence};
  const int32_t source = order_.mixture_.source_of(stage, lane, round);
  if (source == Mixture::kDropped) throw source_is_dropped(sequence);
  advance(lane, round);
  int64_t& position = lanes_[lane].positions[source];
  if (position < 0) position = order_.mixture_.position(source, lane, round);
  return {sequence, source, lane, {position, position + stage.length}};
}

void Order::Drawer::advance(int32_t number, int64_t round) {
  constexpr int64_t kLongestWalk = 64;  // Further than this, a floor sum is quicker.
  Lane& lane = lanes_[number];
  if (lane.positions.empty() || round < lane.round || round > lane.round + kLongestWalk) {
    lane.positions.assign(order_.rings_.size(), -1);
    lane.round = round;
  }
  for (; lane.round < round; ++lane.round) {
    const Stage& stage = order_.mixture_.stage_of((lane.round * order_.lanes()) + number);
    const int32_t source = order_.mixture_.source_of(stage, number, lane.round);
    if (source != Mixture::kDropped && lane.positions[source] >= 0) {
      lane.positions[source] += stage.length;
    }
  }
}

}  // namespace tokenlane::order1
