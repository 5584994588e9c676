#include "tokens/best_fit.h"

#include <algorithm>
#include <set>
#include <utility>

namespace tokenlane {

Fit fit_documents(std::span<const int64_t> lengths, int64_t capacity) {
  Fit fit;
  for (int64_t document = 0; document < std::ssize(lengths); ++document) {
    for (int64_t start = 0; start < lengths[document]; start += capacity) {
      fit.items.push_back({document, {start, std::min(start + capacity, lengths[document])}});
    }
  }
  std::ranges::stable_sort(fit.items, std::greater(),
                           [](const Fitted& item) { return item.tokens.size(); });

  std::set<std::pair<int64_t, int64_t>> open;  // Room left, and bin.
  for (Fitted& item : fit.items) {
    const int64_t size = item.tokens.size();
    const auto best = open.lower_bound({size, 0});
    if (best == open.end()) {
      item.bin = fit.bins++;
      if (size < capacity) open.emplace(capacity - size, item.bin);
      continue;
    }
    auto node = open.extract(best);
    auto& [room, bin] = node.value();
    item.bin = bin;
    item.offset = capacity - room;
    room -= size;
    if (room > 0) open.insert(std::move(node));
  }
  return fit;
}

}  // namespace tokenlane
