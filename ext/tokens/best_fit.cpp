#include "tokens/best_fit.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

namespace tokenlane {

Fit fit_documents(std::span<const int32_t> lengths, int64_t capacity) {
  Fit fit;
  int64_t items = 0;
  for (const int32_t length : lengths) items += divide_up(length, capacity);
  fit.items.reserve(items);
  for (int32_t document = 0; document < std::ssize(lengths); ++document) {
    for (int64_t start = 0; start < lengths[document]; start += capacity) {
      const auto size = static_cast<int32_t>(std::min(capacity, lengths[document] - start));
      fit.items.push_back({document, static_cast<int32_t>(start), size});
    }
  }
  std::ranges::sort(fit.items, {}, [](const Fitted& item) {
    return std::tuple(-item.size, item.document, item.start);
  });

  std::set<std::pair<int64_t, int32_t>> open;  // Room left, and bin.
  for (Fitted& item : fit.items) {
    const auto best = open.lower_bound({item.size, 0});
    if (best == open.end()) {
      item.bin = fit.bins++;
      if (item.size < capacity) open.emplace(capacity - item.size, item.bin);
      continue;
    }
    auto node = open.extract(best);
    auto& [room, bin] = node.value();
    item.bin = bin;
    item.offset = static_cast<int32_t>(capacity - room);
    room -= item.size;
    if (room > 0) open.insert(std::move(node));
  }
  return fit;
}

}  // namespace tokenlane
