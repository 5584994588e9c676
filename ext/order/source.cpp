#include "order/source.h"

#include <algorithm>

#include "order/rest.h"

namespace tokenlane::order {
namespace {

constexpr int64_t kHomes = int64_t{1} << 32;

}  // namespace

Source::Source(SourceSettings settings, const Mixture& mixture, int32_t number)
    : settings_(std::move(settings)),
      key_(Key(settings_.seed).with(settings_.name)),
      point_(Random(key_.with(Purpose::kHome)).below(kHomes)) {
  const std::vector<Mixture::Leg>& legs = mixture.legs();
  for (auto leg = legs.begin(); leg != legs.end(); ++leg) {
    const int64_t position = leg->positions[number];
    const int64_t length = mixture.stage_of(*leg).length;
    const bool is_idle = leg + 1 != legs.end() && leg[1].positions[number] == position;
    const bool starts_epoch = position % whole().size() == 0;
    if (is_idle) continue;
    if (cuttings_.empty()) {  // A mixture that begins in mid-epoch goes on with the usual rows.
      cuttings_.push_back({starts_epoch ? position : 0, length, settings_.tape});
    }
    const Cutting& last = cuttings_.back();
    if (last.length == length && (position - last.position) % length == 0) continue;
    std::shared_ptr<const Tape> tape = settings_.tape;
    if (!starts_epoch) {
      const auto epoch = epoch_at(last, position);
      const int64_t group_units =
          scale(whole().group_units(), visits_from(position), settings_.visits);
      tape = std::make_shared<Rest>(Given(epoch, epoch->draws_before(position)), group_units);
    }
    cuttings_.push_back({position, length, std::move(tape)});
  }
}

const Source::Cutting& Source::cutting_at(int64_t position) const {
  return *(std::ranges::upper_bound(cuttings_, position, {}, &Cutting::position) - 1);
}

std::shared_ptr<const Epoch> Source::epoch_at(const Cutting& cutting, int64_t position) const {
  const int64_t start = tape_start(cutting, position);
  const int64_t length = cutting.length;
  const int64_t offset = (length - ((start - cutting.position) % length)) % length;
  Shuffle shuffle{.lanes = settings_.lanes};
  if (settings_.shuffle) {
    shuffle.key = key_.with(start / whole().size()).with(start % whole().size());
    shuffle.visits = visits_from(start);
  }
  return std::make_shared<Epoch>(start == cutting.position ? cutting.tape : settings_.tape, start,
                                 offset, length, shuffle);
}

// A visit reads a block whole, however little is left of it. So a rest has only as many visits as
// its epoch had left, and groups that are smaller by as much.
int32_t Source::visits_from(int64_t position) const {
  const int64_t done = scale(settings_.visits, position % whole().size(), whole().size());
  return settings_.visits - static_cast<int32_t>(done);
}

int64_t Source::home_of(Range lane, int64_t rows) const {
  return static_cast<int64_t>(((Int128{lane.begin} * kHomes) + (Int128{lane.size()} * point_)) /
                              rows);
}

}  // namespace tokenlane::order
