#include "order1/single_epoch.h"

#include <algorithm>
#include <numeric>

namespace tokenlane::order1 {

SingleEpoch::SingleEpoch(Settings settings, const std::vector<int64_t>& sequences, bool interleaved)
    : lanes_(settings.lanes), interleaved_(interleaved), columns_(lanes_), places_(lanes_) {
  for (const int64_t count : sequences) starts_.push_back(starts_.back() + count);
  std::iota(columns_.begin(), columns_.end(), 0);
  if (interleaved) {
    // The columns that reach into the last row stay in front, so that it has no gap.
    const auto tall = static_cast<size_t>(starts_.back() % lanes_);
    Random random(Key(settings.seed).with(Purpose::kPass).with(settings.first_epoch));
    random.shuffle(std::span(columns_).first(tall));
    random.shuffle(std::span(columns_).subspan(tall));
  }
  for (int32_t place = 0; place < lanes_; ++place) places_[columns_[place]] = place;
}

std::optional<SingleEpoch::Turn> SingleEpoch::turn_of(int64_t sequence) const {
  if (sequence >= starts_.back()) return std::nullopt;
  const int64_t column = columns_[sequence % lanes_];
  int64_t cell = sequence / lanes_;
  for (int32_t source = 0;; ++source) {
    const int64_t before = share(source, column, cell);
    if (share(source, column, cell + 1) > before) {
      const int64_t lane = (column + lanes_ - (starts_[source] % lanes_)) % lanes_;
      return Turn{source, static_cast<int32_t>(lane), before};
    }
    cell -= before;
  }
}

int64_t SingleEpoch::turns_before(int32_t source, int32_t lane, int64_t sequence) const {
  const int64_t column = (starts_[source] + lane) % lanes_;
  int64_t cells = cells_before(places_[column], std::min(sequence, starts_.back()));
  for (int32_t earlier = 0; earlier < source; ++earlier) cells -= share(earlier, column, cells);
  return share(source, column, cells);
}

int64_t SingleEpoch::cells_before(int64_t column, int64_t sequence) const {
  return divide_up(std::max<int64_t>(sequence - column, 0), lanes_);
}

int64_t SingleEpoch::share(int32_t source, int64_t column, int64_t cells) const {
  const int64_t first = cells_before(column, starts_[source]);
  const int64_t own = cells_before(column, starts_[source + 1]) - first;
  if (!interleaved_ || own == 0) return std::min(cells, own);
  const int64_t all = cells_before(column, starts_.back()) - first;
  const uint64_t turn = column * kGoldenGamma;  // It wraps. So columns differ.
  const Int128 lead = (Int128{turn} * all) >> 64;
  return static_cast<int64_t>(((Int128{cells} * own) + lead) / all);
}

}  // namespace tokenlane::order1
