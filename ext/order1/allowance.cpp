#include "order1/allowance.h"

#include <algorithm>
#include <ranges>

namespace tokenlane::order1 {

Allowance::Allowance(Settings settings, const std::vector<Ring>& rings,
                     const std::vector<int64_t>& max_epochs)
    : mixture_(settings, {}), units_left_(rings.size()) {
  for (size_t source = 0; source < rings.size(); ++source) {
    for (int32_t lane = 0; max_epochs[source] > 0 && lane < settings.lanes; ++lane) {
      units_left_[source].push_back(rings[source].positions(lane, max_epochs[source]).begin);
    }
  }
}

std::optional<Allowance::Overdraft> Allowance::first_overdraft(const Stage& stage,
                                                               int64_t end) const {
  std::optional<Overdraft> first;
  for (int32_t source = 0; source < std::ssize(units_left_); ++source) {
    if (stage.arcs[source].empty()) continue;
    for (int32_t lane = 0; lane < std::ssize(units_left_[source]); ++lane) {
      Range rounds = rounds_of(lane, stage, end);
      if (first) rounds.end = std::min(rounds.end, first->round);
      const auto is_allowed = [&](int64_t round) {
        return mixture_.taken(stage, source, lane, {rounds.begin, round + 1}) <=
               units_left_[source][lane];
      };
      if (rounds.empty() || is_allowed(rounds.end - 1)) continue;
      first = {
          *std::ranges::partition_point(std::views::iota(rounds.begin, rounds.end), is_allowed),
          source};
    }
  }
  return first;
}

void Allowance::spend(const Stage& stage, int64_t end) {
  for (int32_t source = 0; source < std::ssize(units_left_); ++source) {
    for (int32_t lane = 0; lane < std::ssize(units_left_[source]); ++lane) {
      units_left_[source][lane] -= mixture_.taken(stage, source, lane, rounds_of(lane, stage, end));
    }
  }
}

Range Allowance::rounds_of(int32_t lane, const Stage& stage, int64_t end) const {
  return {mixture_.rounds_before(lane, stage.first_sequence), mixture_.rounds_before(lane, end)};
}

}  // namespace tokenlane::order1
