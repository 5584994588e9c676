#include "tokens/best_fit.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <queue>
#include <utility>
#include <vector>

#include "support/limits.h"
#include "support/range.h"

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

void fit_best(Fit& fit, int64_t capacity) {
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
}

// Best fit leaves the shortest items for last, where a cap would make nearly empty bins of them.
// So here each bin takes its share of those.
void fit_capped(Fit& fit, int64_t capacity, int64_t most_items) {
  LargeVector<Fitted>& items = fit.items;
  const auto end = static_cast<int32_t>(items.size());
  // An item that is in a bin points to a later one, and any other to itself.
  LargeVector<int32_t> next(end + 1);
  std::iota(next.begin(), next.end(), 0);
  const auto longest_within = [&](int64_t room) {
    auto at = static_cast<int32_t>(
        std::ranges::lower_bound(items, room, std::greater(), &Fitted::size) - items.begin());
    while (next[at] != at) at = next[at] = next[next[at]];
    return at;
  };
  LargeVector<int32_t> waiting(next.begin(), next.end() - 1);  // Some are in bins by now.
  std::vector<int32_t> spared;
  int64_t tokens_left = 0;
  for (const Fitted& it : items) tokens_left += it.size;

  for (int64_t items_left = end; items_left > 0; ++fit.bins) {
    const int64_t share = std::min(most_items, divide_up(items_left * capacity, tokens_left));
    int64_t room = capacity - items[longest_within(capacity)].size;
    // Room is kept for the shortest, and given up for one of them at a time.
    for (; std::ssize(spared) + 1 < std::min(share, items_left); waiting.pop_back()) {
      const int32_t shortest = waiting.back();
      if (next[shortest] != shortest) continue;
      if (items[shortest].size > room) break;
      room -= items[shortest].size;
      spared.push_back(shortest);
    }
    int32_t offset = 0;
    int32_t at = longest_within(capacity);
    for (int64_t count = 0; count < most_items && at != end; ++count, --items_left) {
      items[at].bin = fit.bins;
      items[at].offset = std::exchange(offset, offset + items[at].size);
      next[at] = at + 1;
      if (count > 0) room -= items[at].size;
      if (!spared.empty()) {
        room += items[spared.back()].size;
        waiting.push_back(spared.back());
        spared.pop_back();
      }
      at = longest_within(room);
    }
    tokens_left -= offset;
  }
}

Fit fit_in_order(std::span<const int32_t> lengths, const BinRules& rules) {
  Fit fit;
  int64_t offset = rules.capacity;
  for (int32_t document = 0; document < std::ssize(lengths); ++document) {
    for (int32_t start = 0; start < lengths[document];) {
      if (offset + rules.spare >= rules.capacity) {
        ++fit.bins;
        offset = 0;
      }
      const int64_t size =
          std::min(lengths[document] - start + rules.spare, rules.capacity - offset);
      fit.items.push_back({document, start, static_cast<int32_t>(size), fit.bins - 1,
                           static_cast<int32_t>(offset)});
      start += static_cast<int32_t>(size - rules.spare);
      offset += size;
    }
  }
  return fit;
}

LargeVector<Fitted> split_documents(std::span<const int32_t> lengths, const BinRules& rules) {
  const int64_t most = rules.capacity - rules.spare;
  const auto kept = [&](int64_t length) {
    return rules.truncate ? std::min(length, most) : length;
  };
  int64_t count = 0;
  for (const int32_t length : lengths) count += divide_up(kept(length), most);
  LargeVector<Fitted> items;
  items.reserve(count);
  for (int32_t document = 0; document < std::ssize(lengths); ++document) {
    for (int64_t start = 0; start < kept(lengths[document]); start += most) {
      const int64_t room = std::min(most, lengths[document] - start) + rules.spare;
      const int64_t size =
          std::min(divide_up(room, rules.multiple) * rules.multiple, rules.capacity);
      items.push_back({document, static_cast<int32_t>(start), static_cast<int32_t>(size)});
    }
  }
  return items;
}

}  // namespace

Fit fit_documents(std::span<const int32_t> lengths, BinRules rules) {
  rules.capacity = std::min(rules.capacity, kMaxSliceTokens);
  if (rules.in_order) return fit_in_order(lengths, rules);
  Fit fit{.items = split_documents(lengths, rules)};
  sort_longest_first(fit.items, rules.capacity);
  if (rules.most_items > 0) {
    fit_capped(fit, rules.capacity, rules.most_items);
  } else {
    fit_best(fit, rules.capacity);
  }
  return fit;
}

}  // namespace tokenlane
