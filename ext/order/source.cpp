#include "order/source.h"

#include <algorithm>

namespace tokenlane::order {
namespace {

constexpr int64_t kHomes = int64_t{1} << 32;

}  // namespace

Source::Source(SourceSettings settings, const std::vector<std::pair<int64_t, int64_t>>& cuts)
    : settings_(std::move(settings)),
      key_(Key(settings_.seed).with(settings_.name)),
      point_(Random(key_.with(Purpose::kHome)).below(kHomes)) {
  const auto& first_tape = settings_.carried ? settings_.carried : settings_.tape;
  cuttings_.push_back({cuts.at(0).first, cuts.at(0).second, first_tape});
  for (const auto& [position, length] : cuts) {
    const Cutting& last = cuttings_.back();
    if (last.length == length && (position - last.position) % length == 0) continue;
    cuttings_.push_back({position, length, rest_at(position)});
  }
}

const Source::Cutting& Source::cutting_at(int64_t position) const {
  return *(std::ranges::upper_bound(cuttings_, position, {}, &Cutting::position) - 1);
}

std::shared_ptr<const Epoch> Source::epoch_at(const Cutting& cutting, int64_t position,
                                              std::vector<int64_t> lane_edges) const {
  const int64_t start = tape_start(cutting, position);
  const int64_t length = cutting.length;
  const int64_t offset = (length - ((start - cutting.position) % length)) % length;
  const auto& tape = start == cutting.position ? cutting.tape : settings_.tape;
  Shuffle shuffle{.lanes = settings_.lanes, .lane_edges = std::move(lane_edges)};
  if (settings_.shuffle) {
    shuffle.key = key_.with(start / whole().size()).with(start % whole().size());
    shuffle.visits = visits_for(tape->size(), whole(), settings_.visits);
  }
  return std::make_shared<Epoch>(tape, start, offset, length, std::move(shuffle));
}

const std::shared_ptr<const Tape>& Source::tape_at(int64_t position) const {
  const Cutting& cutting = cutting_at(position);
  return tape_start(cutting, position) == cutting.position ? cutting.tape : settings_.tape;
}

std::optional<Given> Source::given_at(int64_t position, std::vector<int64_t> lane_edges) const {
  const Cutting& cutting = cutting_at(position);
  if (position == tape_start(cutting, position)) return std::nullopt;
  const auto epoch = epoch_at(cutting, position, std::move(lane_edges));
  return Given(epoch, epoch->draws_before(position));
}

std::shared_ptr<const Tape> Source::rest_at(int64_t position) const {
  std::optional<Given> given = given_at(position);
  if (!given) return tape_at(position);
  const int64_t left = given->epoch().positions().end - position;
  return std::make_shared<Rest>(std::move(*given),
                                group_units_for(left, whole(), settings_.visits));
}

int64_t Source::home_of(Range lane, int64_t rows) const {
  return static_cast<int64_t>(((Int128{lane.begin} * kHomes) + (Int128{lane.size()} * point_)) /
                              rows);
}

int32_t visits_for(int64_t units, const Tape& whole, int32_t visits) {
  const int64_t gone = whole.size() - std::clamp<int64_t>(units, 1, whole.size());
  return visits - static_cast<int32_t>(scale(visits, gone, whole.size()));
}

int64_t group_units_for(int64_t units, const Tape& whole, int32_t visits) {
  return scale(whole.group_units(), visits_for(units, whole, visits), visits);
}

}  // namespace tokenlane::order
