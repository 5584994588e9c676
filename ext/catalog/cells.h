// Cells: some rows of one column of a table, decoded.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "catalog/index.h"
#include "support/buffer.h"

namespace tokenlane {

// Whether a table's column is of strings. Its values are then their numbers in Cells::texts.
inline bool is_text(const Leaf& leaf) { return leaf.bits == 0; }

// The size of a value in a batch: 1, 2, 4 or 8.
inline int value_bytes(const Leaf& leaf) { return is_text(leaf) ? 4 : std::max(leaf.bits / 8, 1); }

// Between the file and the batch a value is held in 2, 4 or 8 bytes, the fewest that are enough, as
// an integer whose cast to the batch's size gives its bits. Calls `work` with a zero of that type.
decltype(auto) with_held_type(int bytes, const auto& work) {
  if (bytes == 2) return work(uint16_t{});
  if (bytes == 4) return work(int32_t{});
  return work(int64_t{});
}

// The size that holds any value of the type.
inline int full_held_bytes(const Leaf& leaf) { return std::max(value_bytes(leaf), 2); }

// The size that holds the chunk's values, if its flags are right.
inline int held_bytes(const ChunkRef& chunk) {
  const int32_t flags = chunk.chunk().flags;
  if (is_text(chunk.column().leaf)) return 4;
  if ((flags & Chunk::kNarrow) != 0) return 2;
  return std::min(full_held_bytes(chunk.column().leaf), (flags & Chunk::kFitsInt32) != 0 ? 4 : 8);
}

// About what a chunk's strings take. They may take more if they come from a dictionary.
inline int64_t text_bytes(const Leaf& leaf, const Chunk& chunk) {
  return is_text(leaf) ? chunk.decompressed_bytes : 0;
}

struct Cells {
  // For each level of lists, the outermost first: where each list starts in the next level, and
  // then the end. A null list is an empty one.
  std::vector<std::vector<int32_t>> offsets;
  int held_bytes = 0;
  Buffer values;
  Buffer valid;  // A byte for each value; of size 0 if none is null.
  std::vector<std::string> texts;

  [[nodiscard]] Range list(size_t level, int64_t number) const {
    return {offsets[level][number], offsets[level][number + 1]};
  }
  [[nodiscard]] int64_t bytes() const {
    int64_t total = values.capacity() + valid.capacity();
    for (const auto& level : offsets) total += std::ssize(level) * int64_t{sizeof(int32_t)};
    for (const auto& it : texts) total += std::ssize(it) + int64_t{sizeof(std::string)};
    return total;
  }
};

struct CellRequest {
  ChunkRef chunk;
  Range rows;
  // Keep the whole chunk in the cache, decompressed. That suits a table that is small.
  bool keep = false;
};

}  // namespace tokenlane
