#include "order/drawer.h"

#include <algorithm>

namespace tokenlane::order {

const std::vector<Turn>& Drawer::turns_of(Range sequences) {
  for (const int32_t source : std::exchange(with_several_, {})) {
    epochs_[source].erase(epochs_[source].begin(), std::prev(epochs_[source].end()));
  }
  turns_.assign(sequences.size(), {});
  order_->mixture().split(sequences, numbers_, spare_,
                          [&](const Mixture::Rows& rows) { add(rows, sequences.begin); });
  return turns_;
}

void Drawer::add(const Mixture::Rows& rows, int64_t first_sequence) {
  const auto found = std::ranges::lower_bound(order_->in_mixture(), rows.source);
  if (found == order_->in_mixture().end() || *found != rows.source) {
    throw source_is_dropped(rows.sequences.front());
  }
  const auto number = static_cast<int32_t>(found - order_->in_mixture().begin());
  const Source& source = order_->sources()[number];
  const Source::Cutting& cutting = source.cutting_at(rows.position);
  int64_t position = rows.position;
  for (std::span<int64_t> left = rows.sequences; !left.empty();) {
    std::shared_ptr<const Epoch>& epoch = epochs_[number][source.tape_start(cutting, position)];
    if (!epoch) {
      epoch = source.epoch_at(cutting, position);
      with_several_.push_back(number);
    }
    Turn turn{
        .source = number, .epoch = &epoch, .limit = rows.stage.limits[rows.source], .home = 0};
    const auto add_lane = [&](int32_t lane, int64_t first_turn, std::span<int64_t> sequences) {
      turn.lane = lane;
      turn.home = source.home_of(epoch->lanes().range_of(lane), epoch->rows());
      turn.number = first_turn;
      for (const int64_t sequence : sequences) {
        turns_[sequence - first_sequence] = turn;
        ++turn.number;
      }
    };
    const int64_t draw = epoch->draws_before(position);
    const int64_t count = std::clamp<int64_t>(epoch->rows() - draw, 1, std::ssize(left));
    if (draw < epoch->rows()) {
      epoch->lanes().split(draw, left.first(count), spare_, std::ref(add_lane));
    } else {
      turn.home = source.home_of({1, 1}, 1);
      turns_[left.front() - first_sequence] = turn;
    }
    left = left.subspan(count);
    position += count * cutting.length;
  }
}

}  // namespace tokenlane::order
