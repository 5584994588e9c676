#include "order/mixture.h"

#include <algorithm>
#include <numeric>

namespace tokenlane::order {

Mixture::Mixture(Key key, std::vector<Stage> stages, std::vector<int64_t> positions)
    : key_(key), stages_(std::move(stages)) {
  legs_.push_back({stages_.front().first_sequence, 0, std::move(positions)});
  for (size_t stage = 0;;) {
    const bool is_last = stage + 1 == stages_.size();
    const int64_t end =
        is_last ? legs_.back().first_sequence + (Spread::kNever / stages_[stage].length / 2)
                : stages_[stage + 1].first_sequence;
    const int64_t next = std::min(first_excess(legs_.back()), end);
    if (next == end && is_last) return;
    stage += next == end ? 1 : 0;
    legs_.push_back({next, stage, this->positions(next)});
  }
}

std::vector<int64_t> Mixture::positions(int64_t sequence) const {
  const Leg& leg = leg_of(sequence);
  const Stage& stage = stage_of(leg);
  const auto [sources, spread] = parts_of(leg);
  std::vector<int64_t> positions = leg.positions;
  for (int32_t part = 0; part < spread.parts(); ++part) {
    const int64_t rows = spread.turns_before(part, sequence - leg.first_sequence);
    int64_t& position = positions[sources[part]];
    position = std::min(position + (rows * stage.length), stage.limits[sources[part]]);
  }
  return positions;
}

std::optional<int64_t> Mixture::sequence_of(int32_t source, int64_t position) const {
  const auto position_in = [&](const Leg& leg) { return leg.positions[source]; };
  const Leg& leg = *(std::ranges::upper_bound(legs_, position, {}, position_in) - 1);
  const auto [sources, spread] = parts_of(leg);
  const auto part = std::ranges::find(sources, source);
  if (part == sources.end() || position >= stage_of(leg).limits[source]) return std::nullopt;
  const int64_t turn = (position - position_in(leg)) / stage_of(leg).length;
  const int64_t draw = spread.draw_of(static_cast<int32_t>(part - sources.begin()), turn);
  return draw < Spread::kNever ? std::optional(leg.first_sequence + draw) : std::nullopt;
}

std::vector<Range> Mixture::filler() const {
  std::vector<Range> runs;
  for (const Leg& leg : legs_) {
    if (!parts_of(leg).sources.empty()) continue;
    if (runs.empty() || runs.back().end < leg.first_sequence) runs.push_back({leg.first_sequence});
    runs.back().end = end_of(leg);
  }
  return runs;
}

void Mixture::split(Range sequences, std::vector<int64_t>& numbers, std::vector<int64_t>& spare,
                    const std::function<void(const Rows&)>& show) const {
  while (!sequences.empty()) {
    const Leg& leg = leg_of(sequences.begin);
    const Stage& stage = stage_of(leg);
    const Parts parts = parts_of(leg);
    numbers.resize(std::min(sequences.end, end_of(leg)) - sequences.begin);
    std::iota(numbers.begin(), numbers.end(), sequences.begin);
    const auto show_part = [&](int32_t part, int64_t turn, std::span<int64_t> own) {
      const int32_t source = parts.sources[part];
      show({source, leg.positions[source] + (turn * stage.length), stage, own});
    };
    if (!parts.sources.empty()) {
      parts.spread.split(sequences.begin - leg.first_sequence, numbers, spare, std::ref(show_part));
    }
    sequences.begin += std::ssize(numbers);
  }
}

const Mixture::Leg& Mixture::leg_of(int64_t sequence) const {
  return *(std::ranges::upper_bound(legs_, sequence, {}, &Leg::first_sequence) - 1);
}

int64_t Mixture::end_of(const Leg& leg) const {
  return &leg == &legs_.back() ? Spread::kNever : (&leg)[1].first_sequence;
}

Mixture::Parts Mixture::parts_of(const Leg& leg) const {
  const Stage& stage = stage_of(leg);
  std::vector<int32_t> sources;
  std::vector<int64_t> edges{0};
  for (int32_t source = 0; source < std::ssize(stage.weights); ++source) {
    if (stage.weights[source] == 0 || leg.positions[source] >= stage.limits[source]) continue;
    sources.push_back(source);
    edges.push_back(edges.back() + stage.weights[source]);
    if (stage.in_turn) break;
  }
  const Key key = key_.with(leg.first_sequence - stages_.front().first_sequence);
  return {std::move(sources), Spread(std::move(edges), key)};
}

// The first sequence that would go to a source which has reached its limit.
int64_t Mixture::first_excess(const Leg& leg) const {
  const Stage& stage = stage_of(leg);
  const auto [sources, spread] = parts_of(leg);
  int64_t draw = Spread::kNever;
  for (int32_t part = 0; part < spread.parts(); ++part) {
    const int64_t left = stage.limits[sources[part]] - leg.positions[sources[part]];
    draw = std::min(draw, spread.draw_of(part, divide_up(left, stage.length)));
  }
  return leg.first_sequence + draw;
}

}  // namespace tokenlane::order
