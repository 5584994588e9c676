// Best-fit-decreasing bin packing of documents. The order depends on every tie that it breaks.
#pragma once

#include <cstdint>
#include <span>

#include "support/large_vector.h"
#include "support/range.h"

namespace tokenlane {

// Some or all of a document, in a bin.
struct Fitted {
  int32_t document = 0;
  int32_t start = 0;  // Within the document.
  int32_t size = 0;
  int32_t bin = 0;
  int32_t offset = 0;  // Within the bin.

  [[nodiscard]] Range tokens() const { return {start, int64_t{start} + size}; }
};

struct Fit {
  int32_t bins = 0;
  LargeVector<Fitted> items;
};

// A document longer than `capacity` is first split into full bins and a rest. Then the longest item
// goes first (ties: in storage order) to the bin with the least room that holds it (ties: the
// oldest), or else to a new bin. The lengths must add up to no more than kMaxSliceTokens.
//
// With `most_items` above 0, no bin has more, and bins are filled one at a time: see docs/order.md.
Fit fit_documents(std::span<const int32_t> lengths, int64_t capacity, int64_t most_items);

}  // namespace tokenlane
