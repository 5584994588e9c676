#include "formats/parquet/row_map.h"

#include <parquet/exception.h>
#include <parquet/page_index.h>
#include <parquet/properties.h>

#include <algorithm>
#include <optional>

#include "formats/parquet/low_levels.h"
#include "formats/parquet/page_index.h"
#include "formats/parquet/page_stream.h"

namespace tokenlane {
namespace {

// Pages that have an index always begin with a row.
std::optional<PageMap> map_from_offset_index(Store& store, ChunkRef chunk,
                                             const Workspace& workspace) try {
  const Range where = page_index_of(chunk).offsets;
  if (where.empty()) return std::nullopt;
  std::vector<uint8_t> bytes(where.size());
  store.read(chunk.file->info, where.begin, bytes, workspace.stop);
  const auto index =
      parquet::OffsetIndex::Make(bytes.data(), bytes.size(), parquet::ReaderProperties());
  PageMap map;
  SeekPoint last{.offset = chunk.bytes().begin - 1, .rows = -1};
  for (const parquet::PageLocation& page : index->page_locations()) {
    if (!Range{last.offset + 1, chunk.bytes().end}.holds(page.offset) ||
        !Range{last.rows + 1, chunk.chunk().rows}.holds(page.first_row_index)) {
      return std::nullopt;
    }
    last = {.offset = page.offset, .rows = page.first_row_index};
    map.add(last);
  }
  if (map.table.points.empty() || map.table.points.front().rows != 0) return std::nullopt;
  return map;
} catch (const parquet::ParquetException&) {
  return std::nullopt;  // The pages themselves will say.
}

// As count_rows(), reading no more of the page than it must.
int64_t peek_rows(PageStream& pages, const Leaf& leaf, SeekPoint& point, BufferPool& pool) {
  const PageHeader& header = pages.header();
  if (leaf.max_repetition == 0) return header.values;
  if (header.kind == PageHeader::Kind::kDataV1) {
    return count_rows(pages.open().repetition, header, leaf, point);
  }
  const Buffer padded = pool.take(header.repetition_bytes);
  std::ranges::copy(pages.peek(header.repetition_bytes), padded.data());
  return count_rows(padded.bytes(), header, leaf, point);
}

PageMap map_from_pages(Store& store, ChunkRef chunk, Workspace& workspace) {
  // From a remote store, one request for a short chunk is quicker than one for each header.
  const bool at_once =
      store.is_remote(chunk.file->info) && chunk.bytes().size() <= PageStream::kWholePages;
  const int64_t read_ahead = at_once ? PageStream::kWholePages : PageStream::kHeadersOnly;
  PageMap map{.plain_from = 0};
  int64_t rows = 0;
  for_each_page(store, chunk, read_ahead, workspace, [&](PageStream& pages) {
    if (uses_dictionary(pages.header())) map.plain_from = pages.offset() + 1;
    SeekPoint point{.offset = pages.offset(), .rows = rows};
    rows += peek_rows(pages, chunk.column().leaf, point, *workspace.pool);
    map.add(point);
    return true;
  });
  if (rows != chunk.chunk().rows) throw miscounted_rows(chunk);
  return map;
}

PageMap build_row_map(Store& store, ChunkRef chunk, Workspace& workspace) {
  std::optional<PageMap> indexed = map_from_offset_index(store, chunk, workspace);
  PageMap map = indexed ? std::move(*indexed) : map_from_pages(store, chunk, workspace);
  map.table.points.push_back(chunk.end());
  return map;
}

}  // namespace

int64_t count_rows(Bytes repetition, const PageHeader& header, const Leaf& leaf, SeekPoint& point) {
  if (leaf.max_repetition == 0) return header.values;
  int64_t rows = 0;
  point.carried = 1;
  for_each_low({repetition, header.values, static_cast<uint32_t>(leaf.max_repetition)},
               [&](int64_t slot, int level) {
                 if (level == 0) ++rows;
                 if (level == 0 && slot == 0) point.carried = 0;
                 return true;
               });
  if (point.carried > 0 && point.rows == 0) throw Malformed("it continues a row that never began");
  return rows;
}

DataError miscounted_rows(const ChunkRef& chunk) {
  return DataError{text(chunk.name(), ": its pages do not hold the ", chunk.chunk().rows,
                        " rows that the file's metadata says. The file is damaged, or its writer",
                        " miscounts. Restore it or write it again.")};
}

Extent locate_rows(Store& store, const ChunkCache& cache, const CellRequest& request,
                   Workspace& workspace) {
  const ChunkRef& chunk = request.chunk;
  // With no offset index, finding the pages may itself cost a pass over them.
  const int64_t most = request.rows.size() * (page_index_of(chunk).offsets.empty() ? 2 : 1);
  if (most >= chunk.chunk().rows || chunk.bytes().size() <= kSmallChunkBytes) {
    return Extent::whole(chunk);
  }
  const auto map = cache.get<PageMap>(chunk, workspace.stop,
                                      [&] { return build_row_map(store, chunk, workspace); });
  Extent extent = Extent::of(map->table, chunk, Axis::kRows, request.rows);
  if (extent.from.offset >= map->plain_from) extent.dictionary = {};
  return extent;
}

}  // namespace tokenlane
