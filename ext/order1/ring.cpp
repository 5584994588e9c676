#include "order1/ring.h"

#include <algorithm>
#include <numeric>

namespace tokenlane::order1 {

Ring::Ring(std::shared_ptr<const BlockStarts> starts, const std::string& name, Settings settings)
    : starts_(std::move(starts)), settings_(settings), key_(Key(settings.seed).with(name)) {}

int64_t Ring::block_at(int64_t unit) const {
  return std::ranges::upper_bound(*starts_, unit) - starts_->begin() - 1;
}

Range Ring::positions(int32_t lane, int64_t epoch) const {
  return {taken(lane, epoch), taken(lane, epoch + 1)};
}

int64_t Ring::epoch_at(int32_t lane, int64_t position) const {
  const int64_t stride = settings_.stride;
  const Int128 sequence = (Int128{position / stride} * settings_.lanes) + lane;
  return static_cast<int64_t>(((sequence * stride) + (position % stride)) / units());
}

std::vector<int64_t> Ring::stretch_starts(int64_t epoch) const {
  std::vector<int32_t> lanes(settings_.lanes);
  std::iota(lanes.begin(), lanes.end(), 0);
  int64_t next = 0;
  if (auto draw = random(epoch, Purpose::kStretches, 0)) {
    next = draw->below(units());
    draw->shuffle(std::span(lanes));
  }
  std::vector<int64_t> starts(lanes.size());
  for (const int32_t lane : lanes) {
    starts[lane] = next;
    next = (next + positions(lane, epoch).size()) % units();
  }
  return starts;
}

std::optional<Random> Ring::random_for_parts(int32_t lane, int64_t epoch) const {
  return random(epoch, Purpose::kParts, lane);
}

std::optional<Random> Ring::random_for_pieces(const Part& part) const {
  return random(part.epoch, Purpose::kPieces, block(part.block).begin + part.units.begin);
}

int64_t Ring::taken(int32_t lane, int64_t epochs) const {
  const int64_t stride = settings_.stride;
  const int64_t round = stride * settings_.lanes;
  const Int128 total = Int128{epochs} * units();
  const auto rest = static_cast<int64_t>(total % round);
  return (static_cast<int64_t>(total / round) * stride) +
         std::clamp<int64_t>(rest - (lane * stride), 0, stride);
}

std::optional<Random> Ring::random(int64_t epoch, Purpose purpose, int64_t number) const {
  if (!settings_.shuffle) return std::nullopt;
  return Random(key_.with(settings_.first_epoch + epoch).with(purpose).with(number));
}

}  // namespace tokenlane::order1
