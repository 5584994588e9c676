#include "catalog/reader.h"

namespace tokenlane {

std::vector<int64_t> Reader::document_lengths(Store& store, ChunkRef chunk, Range documents,
                                              Workspace& workspace) const {
  std::vector<int64_t> found;
  int64_t document = 0;
  scan_lengths(store, chunk, workspace, [&](std::span<const int64_t> lengths) {
    for (const int64_t length : lengths) {
      if (length > 0 && documents.holds(document++)) found.push_back(length);
    }
  });
  return found;
}

std::unique_ptr<PendingRead<Cells>> Reader::read_cells(Store& /*store*/,
                                                       const ChunkCache& /*cache*/,
                                                       const CellRequest& request,
                                                       Workspace& /*workspace*/) const {
  throw no_tables(*request.chunk.file);
}

DataError no_tables(const ListedFile& file) {
  return DataError{text(file.info.path, ": its format is ", file.reader->format().name,
                        ", and a TableLoader reads only Parquet. Save the table as that.")};
}

Slice read_slice(Store& store, const ChunkCache& cache, const SliceRequest& request,
                 Workspace& workspace) {
  const auto read = request.chunk.reader().read_tokens(store, cache, request, workspace);
  const Gate::Permit permit =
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
