// The rows that are planned and not handed out yet, with what they hold. Other weights give a
// source's rows to other steps, but in the same order, so none of these need be read again.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "prefetch/planner.h"

namespace tokenlane::order {

class RecentRows {
 public:
  // A source, the position of its epoch, a lane and its turn.
  using Row = std::tuple<int32_t, int64_t, int32_t, int64_t>;
  struct Part {
    int64_t step = 0;
    Row row;
    std::shared_ptr<Resident> lot;
    Range line;
  };

  void add(Part part) { planned_.push_back(std::move(part)); }
  void forget_before(int64_t step) {
    while (!planned_.empty() && planned_.front().step < step) planned_.pop_front();
  }

  // Their steps will be planned anew.
  void put_aside() {
    for (Part& part : std::exchange(planned_, {})) aside_[part.row].push_back(std::move(part));
  }
  // The parts of a row that was put aside. It may not have had all of them yet.
  std::vector<Part> take(Row row) {
    const auto parts = aside_.extract(row);
    return parts ? std::move(parts.mapped()) : std::vector<Part>();
  }
  void drop(int32_t source) {
    aside_.erase(aside_.lower_bound({source, -1, 0, 0}),
                 aside_.lower_bound({source + 1, -1, 0, 0}));
  }

 private:
  std::deque<Part> planned_;
  std::map<Row, std::vector<Part>> aside_;
};

}  // namespace tokenlane::order
