// order/ is order 2, the order of every new run. docs/order.md explains it.
//
// The Mixture says which source gives a sequence, and at what position. That lies in one of the
// Source's epochs, whose Spread says which Lane has the turn, and the lane says which row.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "order/mixture.h"
#include "order/source.h"
#include "prefetch/order.h"

namespace tokenlane::order {

class Order final : public tokenlane::Order {
 public:
  // `sources` has one for each of the mixture's, and nothing for those that are not read.
  Order(std::shared_ptr<const Mixture> mixture, const std::vector<std::optional<Source>>& sources);

  [[nodiscard]] const Mixture& mixture() const { return *mixture_; }
  // Those that are there, as a packer numbers them.
  [[nodiscard]] const std::vector<Source>& sources() const { return sources_; }
  // The number of each in the mixture, in rising order.
  [[nodiscard]] const std::vector<int32_t>& in_mixture() const { return in_mixture_; }

  [[nodiscard]] int64_t length_of(int64_t sequence) const override {
    return mixture_->stage_of(sequence).length;
  }
  [[nodiscard]] std::unique_ptr<Planner> planner(const Planner::Job& job) const override;
  [[nodiscard]] std::vector<int64_t> locate(Range sequences) const override;
  [[nodiscard]] std::set<int64_t> find(const Sought& sought) const override;

  // The sequence that each of those rows of a source's first epoch comes in, or else -1.
  [[nodiscard]] std::vector<int64_t> sequences_of(int32_t source,
                                                  std::span<const int64_t> rows) const;

 private:
  std::shared_ptr<const Mixture> mixture_;
  std::vector<Source> sources_;
  std::vector<int32_t> in_mixture_;
};

}  // namespace tokenlane::order
