#include "catalog/reader.h"

namespace tokenlane {

Slice read_slice(Store& store, const ChunkCache& cache, const SliceRequest& request,
                 Workspace& workspace) {
  const auto read = request.chunk.reader().read_tokens(store, cache, request, workspace);
  const Gate::Pass pass =
      workspace.scratch.enter(read->fetched_bytes() + read->decoding_bytes(), workspace.stop);
  read->fetch(workspace);
  return read->decode(workspace);
}

std::vector<int64_t> read_row_lengths(Store& store, ChunkRef chunk, Workspace& workspace) {
  std::vector<int64_t> all;
  chunk.reader().scan_lengths(store, chunk, workspace, [&](std::span<const int64_t> lengths) {
    all.insert(all.end(), lengths.begin(), lengths.end());
  });
  return all;
}

}  // namespace tokenlane
