// Documents into bins. The order depends on every tie that it breaks.
#pragma once

#include <cstdint>
#include <span>

#include "support/large_vector.h"

namespace tokenlane {

// Some or all of a document, in a bin.
struct Fitted {
  int32_t document = 0;
  int32_t start = 0;  // Within the document.
  int32_t size = 0;   // The room that it takes.
  int32_t bin = 0;
  int32_t offset = 0;  // Within the bin.
};

struct Fit {
  int32_t bins = 0;
  LargeVector<Fitted> items;
};

struct BinRules {
  int64_t capacity = 0;
  bool truncate = false;   // Whether a document gives only its first item.
  int64_t spare = 0;       // The room that each item takes beyond its tokens.
  int64_t multiple = 1;    // Its room is then rounded up to this, which divides `capacity`.
  int64_t most_items = 0;  // In a bin, or 0 for any number.
  bool in_order = false;   // Whether bins take the documents as they come, and cut them when full.
};

// Unless they go in order, a document that no bin holds is first split into full bins and a rest.
// Then the longest item goes first (ties: in storage order) to the bin with the least room that
// holds it (ties: the oldest), or else to a new bin. docs/order.md has the rule for `most_items`.
// The lengths must add up to no more than kMaxSliceTokens.
Fit fit_documents(std::span<const int32_t> lengths, BinRules rules);

}  // namespace tokenlane
