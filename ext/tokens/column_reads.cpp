#include "tokens/column_reads.h"

#include "catalog/alignment.h"

namespace tokenlane {

ColumnReads::ColumnReads(const Reading& reading, SliceRequest request, int64_t more_scratch,
                         Workspace& workspace)
    : blocks_(*reading.blocks), chunk_(request.chunk) {
  const auto columns = static_cast<int32_t>(blocks_.index().columns.size());
  request.need_rows = request.need_rows || columns > 1;
  int64_t scratch_bytes = more_scratch;
  for (int32_t column = 0; column < columns; ++column) {
    request.chunk = chunk_.in_column(column);
    const bool is_lengths = column + 1 == columns && (reading.boundaries == Boundaries::kLengths ||
                                                      reading.boundaries == Boundaries::kStarts);
    if (is_lengths) {  // Which rows the range has is not known yet, and the lengths of all are few.
      request.axis = Axis::kRows;
      request.wanted = {};
      request.range = {0, request.chunk.chunk().rows};
    }
    auto& read = is_lengths ? lengths_ : reads_.emplace_back();
    read = chunk_.reader().read_tokens(blocks_.store(), blocks_.cache(), request, workspace);
    scratch_bytes += read->fetched_bytes() + read->decoding_bytes();
  }
  permit_ = workspace.scratch.enter(scratch_bytes, workspace.stop);
  for (const auto& read : reads_) read->fetch(workspace);
  if (lengths_) lengths_->fetch(workspace);
}

DecodedRange ColumnReads::decode(Workspace& workspace) {
  DecodedRange range;
  for (int32_t column = 0; column < std::ssize(reads_); ++column) {
    Slice slice = reads_[column]->decode(workspace);
    if (column == 0) {
      range.pieces = std::move(slice.pieces);
    } else if (range.pieces != slice.pieces) {
      Workspace aside(workspace.stop);
      refuse_misaligned(blocks_.store(), chunk_.in_column(column), aside);
    }
    range.columns.push_back(std::move(slice.values));
  }
  if (lengths_) range.lengths = lengths_->decode(workspace);
  return range;
}

int64_t values_bytes(const ChunkRef& chunk, int64_t tokens) {
  int64_t bytes = 0;
  for (const Column& column : chunk.file->columns) {
    const bool narrow = column.chunks[chunk.row_group].is(Chunk::kNarrow);
    bytes += BufferPool::capacity_for(tokens * column.width * (narrow ? 2 : 4));
  }
  return bytes;
}

}  // namespace tokenlane
