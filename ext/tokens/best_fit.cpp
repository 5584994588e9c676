#include "tokens/best_fit.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <queue>
#include <vector>

#include "support/limits.h"

namespace tokenlane {
namespace {

// A stable radix sort, by each byte of the room that an item would leave.
void sort_longest_first(LargeVector<Fitted>& items, int64_t capacity) {
  LargeVector<Fitted> sorted(items.size());
  for (int shift = 0; (capacity - 1) >> shift > 0; shift += 8) {
    const auto byte_of = [&](const Fitted& it) { return ((capacity - it.size) >> shift) & 0xFF; };
    std::array<size_t, 256> places{};
    for (const Fitted& it : items) ++places[byte_of(it)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), size_t{0});
    for (const Fitted& it : items) sorted[places[byte_of(it)]++] = it;
    items.swap(sorted);
  }
}

}  // namespace

Fit fit_documents(std::span<const int32_t> lengths, int64_t capacity) {
  capacity = std::min(capacity, kMaxSliceTokens);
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
  sort_longest_first(fit.items, capacity);

  // A bin is its room, and then its number. Items only get shorter, so one that comes to hold them
  // has less room than all that do already, and those stay in order, with the best last.
  std::vector<int64_t> holding;
  std::priority_queue<int64_t> too_full;
  for (Fitted& item : fit.items) {
    const int64_t needed = int64_t{item.size} << 32;
    for (; !too_full.empty() && too_full.top() >= needed; too_full.pop()) {
      holding.push_back(too_full.top());
    }
    if (holding.empty()) holding.push_back((capacity << 32) + fit.bins++);
    int64_t& bin = holding.back();
    item.bin = static_cast<int32_t>(bin);
    item.offset = static_cast<int32_t>(capacity - (bin >> 32));
    bin -= needed;
    if (bin >= needed) continue;
    if (bin >> 32 > 0) too_full.push(bin);
    holding.pop_back();
  }
  return fit;
}

}  // namespace tokenlane
