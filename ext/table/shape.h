// Cutting a column's lists to the shape that it has in a batch.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "catalog/cells.h"
#include "table/conversion.h"

namespace tokenlane {

// What a column becomes in a batch. One of strings has no lengths, and stays whole.
struct Shape {
  std::vector<int32_t> lengths;  // One for each level of lists, the outermost first.
  bool keep_last = true;  // Whether a long list keeps its end, and a short one is padded in front.
  uint64_t padding = 0;   // The bits of the padding value.
  // Whether each batch is only as long as its longest list, and `lengths` are the limits.
  bool to_longest = false;
  std::optional<Conversion> conversion = std::nullopt;

  [[nodiscard]] Leaf type_for(const Leaf& stored) const {
    return conversion ? conversion->to : stored;
  }
  // The values in a row.
  [[nodiscard]] int64_t width() const;
};

// The given rows, in that order, with each list cut to its length.
Cells select_rows(const Cells& cells, std::span<const int32_t> rows, const Shape& shape,
                  BufferPool& pool);

}  // namespace tokenlane
