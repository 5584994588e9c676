// Whose turn each sequence is.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <vector>

#include "order/order.h"

namespace tokenlane::order {

struct Turn {
  static constexpr int32_t kNoLane = -1;  // For the row that runs on into the next epoch.

  int32_t source = Draw::kFiller;
  int32_t lane = kNoLane;
  int64_t number = 0;  // Among the lane's turns.
  const std::shared_ptr<const Epoch>* epoch = nullptr;
  int64_t limit = 0;  // The source's.
  // A step's rows go to the ranks in this order. Filler comes last.
  int64_t home = std::numeric_limits<int64_t>::max();
};

// It keeps each source's epoch from one call to the next. For one thread.
class Drawer {
 public:
  explicit Drawer(const Order& order) : order_(&order), epochs_(order.sources().size()) {}

  // For an order with the same sources.
  void follow(const Order& order) { order_ = &order; }

  // Valid until the next call. Throws ConfigError for a source that has been dropped.
  const std::vector<Turn>& turns_of(Range sequences);

 private:
  void add(const Mixture::Rows& rows, int64_t first_sequence);

  const Order* order_;
  std::vector<std::map<int64_t, std::shared_ptr<const Epoch>>> epochs_;  // By source and start.
  std::vector<int32_t> with_several_;  // The sources that have gone on to another epoch.
  std::vector<Turn> turns_;
  std::vector<int64_t> numbers_;
  std::vector<int64_t> spare_;
};

}  // namespace tokenlane::order
