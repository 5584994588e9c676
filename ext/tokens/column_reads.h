// One range of a source's tokens, with the columns that go with them.
#pragma once

#include <memory>
#include <vector>

#include "tokens/reading.h"

namespace tokenlane {

struct DecodedRange {
  Pieces pieces;
  std::vector<Values> columns;  // The tokens, then the aligned columns.
  Slice lengths;  // The whole row group's lengths or starts, if those are its boundaries.
};

class ColumnReads {
 public:
  // Locates and fetches. `request` is that of the tokens. It waits until the workspace has scratch
  // for the reads and `more_scratch`, and holds that for as long as it lives.
  ColumnReads(const Reading& reading, SliceRequest request, int64_t more_scratch,
              Workspace& workspace);

  // Throws DataError if a column is not aligned to the tokens.
  DecodedRange decode(Workspace& workspace);

 private:
  const Blocks& blocks_;
  ChunkRef chunk_;
  Gate::Permit permit_;
  std::vector<std::unique_ptr<PendingRead<Slice>>> reads_;
  std::unique_ptr<PendingRead<Slice>> lengths_;
};

// The memory that so many of a chunk's tokens take, in all columns.
int64_t values_bytes(const ChunkRef& chunk, int64_t tokens);

}  // namespace tokenlane
