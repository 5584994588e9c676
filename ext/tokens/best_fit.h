// Best-fit-decreasing bin packing of documents. The order depends on every tie that it breaks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "support/range.h"

namespace tokenlane {

// Some or all of a document, in a bin.
struct Fitted {
  int64_t document = 0;
  Range tokens;  // Within the document.
  int64_t bin = 0;
  int64_t offset = 0;  // Within the bin.
};

struct Fit {
  int64_t bins = 0;
  std::vector<Fitted> items;
};

// A document longer than `capacity` is first split into full bins and a rest. Then the longest item
// goes first (ties: in storage order) to the bin with the least room that holds it (ties: the
// oldest), or else to a new bin.
Fit fit_documents(std::span<const int64_t> lengths, int64_t capacity);

}  // namespace tokenlane
