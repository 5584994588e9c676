// A token column by document, for random access. Each source here is cut with Packing::kRows.
#pragma once

#include <cstdint>
#include <vector>

#include "tokens/blocks.h"

namespace tokenlane {

// A block's documents, end to end. It takes no more memory than they need.
struct DocumentBlock {
  // One of these is empty.
  std::vector<uint16_t> narrow;
  std::vector<int32_t> wide;
  std::vector<int32_t> offsets;  // Where each document starts, then the end.
};

DocumentBlock read_documents(const Blocks& blocks, int64_t block, Workspace& workspace);

// Lengths are read a span of blocks at a time: a whole row group where that must be scanned from
// its start, and otherwise a few blocks. These are the first blocks of the spans.
std::vector<int64_t> first_blocks_of_spans(const Blocks& blocks);

// The length of each document in the span that starts at `block`.
std::vector<int64_t> read_document_lengths(const Blocks& blocks, int64_t block,
                                           Workspace& workspace);

}  // namespace tokenlane
