// A group's last row mostly ends in the next block, and reading a page for that would add an eighth
// to all reads. So a visit to that block keeps its first units, its head, until the row comes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "prefetch/planner.h"

namespace tokenlane::order {

// Those of one epoch, by block. Their bytes count in `account`, which must outlive it.
class Heads {
 public:
  Heads(int64_t blocks, int64_t& account) : is_settled_(blocks), account_(account) {}
  Heads(const Heads&) = delete;
  Heads& operator=(const Heads&) = delete;
  ~Heads() {
    for (const auto& [block, head] : heads_) account_ -= head.bytes;
  }

  // Not once it is kept, or its row has come.
  [[nodiscard]] bool wants(int64_t block) const { return !is_settled_[block]; }

  void keep(int64_t block, std::shared_ptr<Resident> lot, int64_t bytes) {
    is_settled_[block] = true;
    heads_[block] = {std::move(lot), bytes};
    account_ += bytes;
  }

  // For the row that ends in the block. Null if it was not kept.
  std::shared_ptr<Resident> take(int64_t block) {
    is_settled_[block] = true;
    const auto head = heads_.extract(block);
    if (!head) return nullptr;
    account_ -= head.mapped().bytes;
    return head.mapped().lot;
  }

 private:
  struct Head {
    std::shared_ptr<Resident> lot;
    int64_t bytes = 0;
  };

  std::map<int64_t, Head> heads_;
  std::vector<bool> is_settled_;
  int64_t& account_;
};

}  // namespace tokenlane::order
