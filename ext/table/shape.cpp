#include "table/shape.h"

#include <functional>
#include <numeric>
#include <unordered_map>

namespace tokenlane {
namespace {

// Lists of one level, cut to length.
struct Kept {
  std::vector<int32_t> firsts;   // Where each begins in the next level of the old cells.
  std::vector<int32_t> offsets;  // In the new cells.

  [[nodiscard]] int32_t size(size_t list) const { return offsets[list + 1] - offsets[list]; }
};

Kept cut_lists(const Cells& cells, size_t level, std::span<const int32_t> lists,
               const Shape& shape) {
  Kept kept{std::vector<int32_t>(lists.size()), std::vector<int32_t>(lists.size() + 1)};
  for (size_t i = 0; i < lists.size(); ++i) {
    const Range list = cells.list(level, lists[i]);
    const int64_t size =
        shape.lengths.empty() ? list.size() : std::min<int64_t>(list.size(), shape.lengths[level]);
    kept.firsts[i] = static_cast<int32_t>(shape.keep_last ? list.end - size : list.begin);
    kept.offsets[i + 1] = kept.offsets[i] + static_cast<int32_t>(size);
  }
  return kept;
}

std::vector<int32_t> inner_lists(const Kept& outer) {
  std::vector<int32_t> lists(outer.offsets.back());
  for (size_t i = 0; i < outer.firsts.size(); ++i) {
    std::iota(lists.begin() + outer.offsets[i], lists.begin() + outer.offsets[i + 1],
              outer.firsts[i]);
  }
  return lists;
}

template <typename T>
Buffer gather(const T* from, std::span<const int32_t> rows, BufferPool& pool) {
  Buffer gathered = pool.take(std::ssize(rows) * int64_t{sizeof(T)});
  std::ranges::transform(rows, gathered.data<T>(), [&](int32_t row) { return from[row]; });
  return gathered;
}

template <typename T>
Buffer gather(const T* from, const Kept& kept, BufferPool& pool) {
  constexpr size_t kListsAhead = 8;  // Shuffled, so the CPU cannot guess the next.
  Buffer gathered = pool.take(kept.offsets.back() * int64_t{sizeof(T)});
  for (size_t i = 0; i < kept.firsts.size(); ++i) {
    if (i + kListsAhead < kept.firsts.size()) {
      __builtin_prefetch(from + kept.firsts[i + kListsAhead]);
      __builtin_prefetch(from + kept.firsts[i + kListsAhead] + kept.size(i + kListsAhead));
    }
    std::copy_n(from + kept.firsts[i], kept.size(i), gathered.data<T>() + kept.offsets[i]);
  }
  return gathered;
}

// Copies the strings that the values stand for, each once, and numbers them anew.
void gather_texts(const Cells& from, Cells& into) {
  std::unordered_map<int32_t, int32_t> numbers;
  for (int32_t& value : std::span(into.values.data<int32_t>(), into.values.size() / 4)) {
    const auto [found, is_new] = numbers.emplace(value, into.texts.size());
    if (is_new) into.texts.push_back(from.texts[value]);
    value = found->second;
  }
}

void gather_values(const Cells& from, const auto& which, Cells& into, BufferPool& pool) {
  into.values = with_held_type(from.held_bytes, [&]<typename Held>(Held) {
    return gather(from.values.data<const Held>(), which, pool);
  });
  if (from.valid.size() > 0) into.valid = gather(from.valid.data<const uint8_t>(), which, pool);
  if (!from.texts.empty()) gather_texts(from, into);
}

}  // namespace

int64_t Shape::width() const {
  return std::accumulate(lengths.begin(), lengths.end(), int64_t{1}, std::multiplies());
}

Cells select_rows(const Cells& cells, std::span<const int32_t> rows, const Shape& shape,
                  BufferPool& pool) {
  Cells selected{.held_bytes = cells.held_bytes};
  if (cells.offsets.empty()) {
    gather_values(cells, rows, selected, pool);
    return selected;
  }
  Kept kept = cut_lists(cells, 0, rows, shape);
  if (cells.offsets.size() == 2) {
    const std::vector<int32_t> lists = inner_lists(kept);
    selected.offsets.push_back(std::move(kept.offsets));
    kept = cut_lists(cells, 1, lists, shape);
  }
  gather_values(cells, kept, selected, pool);
  selected.offsets.push_back(std::move(kept.offsets));
  return selected;
}

}  // namespace tokenlane
