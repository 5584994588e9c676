#include "table/document_reader.h"

#include "decode/slice.h"

namespace tokenlane {

DocumentBlock read_documents(const Source& source, int64_t block, Workspace& workspace) {
  const Block where = source.block(block);
  const Slice slice = read_slice(source.store(), source.page_maps(),
                                 {where.chunk, Axis::kDocuments, where.range}, workspace);
  if (std::ssize(slice.pieces) != where.range.size()) {
    throw DataError(text(where.chunk.name(), ": its pages do not hold what its page index says.",
                         " Restore the file or write it again."));
  }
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

std::vector<int64_t> first_blocks_of_row_groups(const Source& source) {
  std::vector<int64_t> firsts;
  for (int64_t block = 0; block + 1 < std::ssize(*source.starts());) {
    firsts.push_back(block);
    const Block where = source.block(block);
    block = source.blocks_of(where.file, where.chunk.row_group).end;
  }
  return firsts;
}

std::vector<int64_t> read_document_lengths(const Source& source, int64_t block,
                                           Workspace& workspace) {
  std::vector<int64_t> lengths =
      scan_row_lengths(source.store(), source.block(block).chunk, workspace);
  std::erase(lengths, 0);
  return lengths;
}

}  // namespace tokenlane
