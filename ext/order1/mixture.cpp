#include "order1/mixture.h"

#include <algorithm>

namespace tokenlane::order1 {
namespace {

constexpr auto kAlpha = static_cast<int64_t>((kGoldenGamma >> 12) | 1);

// The sum of floor((slope * j + offset) / modulus) for j in [0, count), modulo 2^64. It counts the
// lattice points under a line, swapping the axes as Euclid's algorithm does.
uint64_t floor_sum(int64_t count, int64_t modulus, int64_t slope, int64_t offset) {
  uint64_t sum = 0;
  while (count > 0) {
    sum += static_cast<uint64_t>(Int128{count} * (count - 1) / 2) * (slope / modulus);
    sum += static_cast<uint64_t>(count) * (offset / modulus);
    slope %= modulus;
    const Int128 height = (Int128{slope} * count) + (offset % modulus);
    count = static_cast<int64_t>(height / modulus);
    offset = static_cast<int64_t>(height - (Int128{count} * modulus));
    std::swap(modulus, slope);
  }
  return sum;
}

}  // namespace

Mixture::Mixture(Settings settings, std::vector<Stage> stages)
    : stages_(std::move(stages)), origins_(settings.lanes) {
  Random random(Key(settings.seed).with(Purpose::kMixture));
  turn_ = random.below(kCircle);  // Else the first arc is hit at once, however short.
  for (int32_t lane = 0; lane < settings.lanes; ++lane) {
    origins_[lane] = (turn_ + scale(kCircle, lane, settings.lanes)) % kCircle;
  }
  random.shuffle(std::span(origins_));
}

const Stage& Mixture::stage_of(int64_t sequence) const {
  return *(std::ranges::upper_bound(stages_, sequence, {}, &Stage::first_sequence) - 1);
}

int32_t Mixture::source_of(const Stage& stage, int32_t lane, int64_t round) const {
  const int64_t at = point(lane, round);
  const auto arc = std::ranges::upper_bound(stage.arcs, at, {}, &Range::end);
  if (arc == stage.arcs.end() || !arc->holds(at)) return kDropped;
  return static_cast<int32_t>(arc - stage.arcs.begin());
}

int64_t Mixture::position(int32_t source, int32_t lane, int64_t round) const {
  int64_t units = 0;
  for (auto stage = stages_.begin(); stage != stages_.end(); ++stage) {
    Range rounds{rounds_before(lane, stage->first_sequence), round};
    if (stage + 1 != stages_.end()) {
      rounds.end = std::min(round, rounds_before(lane, stage[1].first_sequence));
    }
    units += taken(*stage, source, lane, rounds);
  }
  return units;
}

void Mixture::add_units(Range sequences, std::span<int64_t> units) const {
  const int64_t lanes = std::ssize(origins_);
  for (const Stage* stage = &stage_of(sequences.begin); !sequences.empty(); ++stage) {
    Range own = sequences;
    if (stage != &stages_.back()) own.end = std::min(own.end, stage[1].first_sequence);
    sequences.begin = own.end;
    const auto walk = [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at) {
        const int32_t source = source_of(*stage, static_cast<int32_t>(at % lanes), at / lanes);
        if (source != kDropped) units[source] += stage->length;
      }
    };
    const Range rounds{divide_up(own.begin, lanes), own.end / lanes};
    if (rounds.empty()) {
      walk(own.begin, own.end);
      continue;
    }
    walk(own.begin, rounds.begin * lanes);
    walk(rounds.end * lanes, own.end);
    for (size_t source = 0; source < units.size(); ++source) {
      units[source] += stage->length * hits_in_all_lanes(stage->arcs[source], rounds);
    }
  }
}

int64_t Mixture::rounds_before(int32_t lane, int64_t sequence) const {
  return divide_up(std::max<int64_t>(sequence - lane, 0), std::ssize(origins_));
}

int64_t Mixture::point(int32_t lane, int64_t round) const {
  return static_cast<int64_t>((origins_[lane] + (static_cast<uint64_t>(round) * kAlpha)) % kCircle);
}

int64_t Mixture::hits(Range arc, int32_t lane, Range rounds) const {
  if (rounds.empty() || arc.empty()) return 0;
  if (arc.size() == kCircle) return rounds.size();
  // A point is at or past an edge just when adding the rest of the circle carries it a lap further.
  const int64_t first = point(lane, rounds.begin);
  const auto laps = [&](int64_t edge) {
    return floor_sum(rounds.size(), kCircle, kAlpha, first + kCircle - edge);
  };
  return static_cast<int64_t>(laps(arc.begin) - laps(arc.end));
}

// The lanes' points are evenly spaced, so by Hermite's identity their laps add up to those of one
// point that moves K times as far. Whole laps a round are the same at both edges, and are left out.
int64_t Mixture::hits_in_all_lanes(Range arc, Range rounds) const {
  const Int128 lanes = std::ssize(origins_);
  const Int128 first = (turn_ + (Int128{rounds.begin} * kAlpha)) % kCircle;
  const auto slope = static_cast<int64_t>(lanes * kAlpha % kCircle);
  const auto laps = [&](int64_t edge) {
    const Int128 offset = lanes * (first + kCircle - edge);
    return floor_sum(rounds.size(), kCircle, slope, static_cast<int64_t>(offset % kCircle)) +
           static_cast<uint64_t>(offset / kCircle * rounds.size());
  };
  return static_cast<int64_t>(laps(arc.begin) - laps(arc.end));
}

}  // namespace tokenlane::order1
