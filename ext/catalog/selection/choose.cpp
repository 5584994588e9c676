#include "catalog/selection/choose.h"

namespace tokenlane {

Choice choose_rows(const IndexedFile& file, std::span<const int64_t> lengths,
                   std::span<const int64_t> kept, std::span<const int64_t> padding) {
  ChoiceWriter writer;
  size_t row = 0;
  for (ChunkRef chunk{&file}; row < lengths.size(); ++chunk.row_group) {
    const size_t end = row + chunk.column().chunks.at(chunk.row_group).rows;
    if (end > lengths.size() || end > kept.size()) throw misplaced_rows(chunk);
    Place stored;
    for (; row < end; ++row) {
      if (lengths[row] == 0) continue;
      const Place lead{padding.empty() ? 0 : padding[row], 0};
      writer.add(chunk.row_group, stored + lead, {kept[row], 1});
      stored = stored + Place{lengths[row], 1};
    }
    if (stored != Place{chunk.chunk().tokens, chunk.chunk().documents}) throw misplaced_rows(chunk);
  }
  return std::move(writer).finish();
}

Choice choose_documents(Store& store, const IndexedFile& file, std::span<const Range> documents,
                        Workspace& workspace) {
  const ChunkCache cache;
  ChoiceWriter writer;
  int64_t first = 0;
  for (ChunkRef chunk{&file}; chunk.row_group < std::ssize(chunk.column().chunks);
       ++chunk.row_group) {
    const int64_t count = chunk.chunk().documents;
    const auto start_of = [&](int64_t document) -> Place {
      if (document == 0) return {};
      if (document == count) return {chunk.chunk().tokens, count};
      const SliceRequest one{chunk, Axis::kDocuments, {document, document + 1}};
      return {read_slice(store, cache, one, workspace).before.tokens, document};
    };
    for (const Range range : documents) {
      const Range here = Range{range.begin - first, range.end - first}.within({0, count});
      if (here.empty()) continue;
      const Place begin = start_of(here.begin);
      writer.add(chunk.row_group, begin, {start_of(here.end).tokens - begin.tokens, here.size()});
    }
    first += count;
  }
  return std::move(writer).finish();
}

}  // namespace tokenlane
