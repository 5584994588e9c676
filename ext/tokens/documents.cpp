#include "tokens/documents.h"

namespace tokenlane {
namespace {

int64_t end_of_span(const Blocks& blocks, int64_t first) {
  constexpr int64_t kBlocksInSpan = 64;
  const Block where = blocks.block(first);
  const int64_t end = blocks.blocks_of(where.file, where.chunk.row_group).end;
  return where.chunk.reader().format().has_row_groups ? end : std::min(end, first + kBlocksInSpan);
}

}  // namespace

DocumentBlock read_documents(const Blocks& blocks, int64_t block, Workspace& workspace) {
  const Block where = blocks.block(block);
  const Slice slice = read_slice(blocks.store(), blocks.cache(),
                                 {where.chunk, Axis::kDocuments, where.range}, workspace);
  if (slice.pieces.size() != where.range.size()) throw misplaced_rows(where.chunk);
  DocumentBlock documents{.offsets = {0}};
  documents.offsets.reserve(slice.pieces.size() + 1);
  for (const Pieces::Entry& piece : slice.pieces.entries)
    documents.offsets.push_back(piece.end_value);
  const Buffer& values = slice.values.buffer;
  const int32_t tokens = documents.offsets.back();
  if (slice.values.narrow) {
    documents.narrow.assign(values.data<uint16_t>(), values.data<uint16_t>() + tokens);
  } else {
    documents.wide.assign(values.data<int32_t>(), values.data<int32_t>() + tokens);
  }
  return documents;
}

std::vector<int64_t> first_blocks_of_spans(const Blocks& blocks) {
  std::vector<int64_t> firsts;
  for (int64_t block = 0; block + 1 < std::ssize(*blocks.starts());
       block = end_of_span(blocks, block)) {
    firsts.push_back(block);
  }
  return firsts;
}

std::vector<int64_t> read_document_lengths(const Blocks& blocks, int64_t block,
                                           Workspace& workspace) {
  const Block first = blocks.block(block);
  const Range documents{first.range.begin, blocks.block(end_of_span(blocks, block) - 1).range.end};
  std::vector<int64_t> lengths =
      first.chunk.reader().document_lengths(blocks.store(), first.chunk, documents, workspace);
  if (std::ssize(lengths) != documents.size()) throw misplaced_rows(first.chunk);
  return lengths;
}

}  // namespace tokenlane
