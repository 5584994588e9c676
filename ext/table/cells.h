// One column of some rows, decoded.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "format/leaf.h"
#include "support/buffer.h"
#include "support/range.h"

namespace tokenlane {

// The size of a value in a batch: 1, 2, 4 or 8.
inline int value_bytes(const Leaf& leaf) { return std::max(leaf.bits / 8, 1); }

// Between the page and the batch a value is held in 2, 4 or 8 bytes, the fewest that are enough, as
// an integer whose cast to the batch's size gives its bits. Calls `work` with a zero of that type.
decltype(auto) with_held_type(int bytes, const auto& work) {
  if (bytes == 2) return work(uint16_t{});
  if (bytes == 4) return work(int32_t{});
  return work(int64_t{});
}

// What a column becomes in a batch.
struct Shape {
  std::vector<int32_t> lengths;  // One for each level of lists, the outermost first.
  bool keep_last = true;         // And so pad on the left.
  uint64_t padding = 0;          // Its bits.

  // The values in a row.
  [[nodiscard]] int64_t width() const;
};

struct Cells {
  // For each level of lists, the outermost first: where each list starts in the next level, and
  // then the end. A null list is an empty one.
  std::vector<std::vector<int32_t>> offsets;
  int held_bytes = 0;
  Buffer values;
  Buffer valid;  // A byte for each value; of size 0 if none is null.

  [[nodiscard]] Range list(size_t level, int64_t number) const {
    return {offsets[level][number], offsets[level][number + 1]};
  }
  [[nodiscard]] int64_t bytes() const;
};

// The given rows, in that order, with each list cut to its length.
Cells select_rows(const Cells& cells, std::span<const int32_t> rows, const Shape& shape,
                  BufferPool& pool);

}  // namespace tokenlane
