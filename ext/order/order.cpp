#include "order/order.h"

#include <map>

#include "order/drawer.h"
#include "order/lane.h"

namespace tokenlane::order {

Order::Order(std::shared_ptr<const Mixture> mixture,
             const std::vector<std::optional<Source>>& sources)
    : mixture_(std::move(mixture)) {
  for (int32_t number = 0; number < std::ssize(sources); ++number) {
    if (!sources[number]) continue;
    sources_.push_back(*sources[number]);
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
