#include "tokens/documents.h"

namespace tokenlane {

DocumentBlock read_documents(const Blocks& blocks, int64_t block, Workspace& workspace) {
  const Block where = blocks.block(block);
  const Slice slice = read_slice(blocks.store(), blocks.cache(),
                                 {where.chunk, Axis::kDocuments, where.range}, workspace);
  if (std::ssize(slice.pieces) != where.range.size()) throw misplaced_rows(where.chunk);
  DocumentBlock documents{.offsets = {0}};
  documents.offsets.reserve(slice.pieces.size() + 1);
  for (const Piece& piece : slice.pieces) {
    documents.offsets.push_back(piece.first_value + piece.tokens);
  }
  const Buffer& values = slice.values.buffer;
  const int32_t tokens = documents.offsets.back();
  if (slice.values.narrow) {
    documents.narrow.assign(values.data<uint16_t>(), values.data<uint16_t>() + tokens);
  } else {
    documents.wide.assign(values.data<int32_t>(), values.data<int32_t>() + tokens);
  }
  return documents;
}

std::vector<int64_t> first_blocks_of_row_groups(const Blocks& blocks) {
  std::vector<int64_t> firsts;
  for (int64_t block = 0; block + 1 < std::ssize(*blocks.starts());) {
    firsts.push_back(block);
    const Block where = blocks.block(block);
    block = blocks.blocks_of(where.file, where.chunk.row_group).end;
  }
  return firsts;
}

std::vector<int64_t> read_document_lengths(const Blocks& blocks, int64_t block,
                                           Workspace& workspace) {
  std::vector<int64_t> lengths =
      read_row_lengths(blocks.store(), blocks.block(block).chunk, workspace);
  std::erase(lengths, 0);
  return lengths;
}

}  // namespace tokenlane
