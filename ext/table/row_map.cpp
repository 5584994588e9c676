#include "table/row_map.h"

#include <parquet/exception.h>
#include <parquet/page_index.h>
#include <parquet/properties.h>

#include <algorithm>
#include <optional>

#include "index/page_stream.h"
#include "table/low_levels.h"
#include "table/value_reader.h"

namespace tokenlane {
namespace {

// Places closer than this would save no time, and cost memory.
constexpr int64_t kLeastSpacingBytes = 16 * kKiB;
// Up to this size it is quicker to read a whole chunk than to find its pages.
constexpr int64_t kSmallChunkBytes = 64 * kKiB;
// 24 MB of maps. Past that they are all dropped, and built again as needed.
constexpr size_t kMostPlacesKept = size_t{1} << 20;
constexpr size_t kPlacesInSlot = 10;  // What a map takes beside its places.

void add_place(RowMap& map, const RowPlace& place) {
  if (map.places.empty() || place.offset - map.places.back().offset >= kLeastSpacingBytes) {
    map.places.push_back(place);
  }
}

Range offset_index_of(const ChunkRef& chunk) {
  const std::vector<PageIndex>& index = chunk.column().page_index;
  return index.empty() ? Range{} : index[chunk.row_group].offsets;
}

// Pages that have an index always begin with a row.
std::optional<RowMap> map_from_offset_index(Store& store, ChunkRef chunk,
                                            const Workspace& workspace) try {
  const Range where = offset_index_of(chunk);
  if (where.empty()) return std::nullopt;
  std::vector<uint8_t> bytes(where.size());
  store.read(chunk.file->info, where.begin, bytes, workspace.stop);
  const auto index =
      parquet::OffsetIndex::Make(bytes.data(), bytes.size(), parquet::ReaderProperties());
  RowMap map{.plain_from = chunk.bytes().end};
  RowPlace last{.offset = chunk.bytes().begin - 1, .rows = -1};
  for (const parquet::PageLocation& page : index->page_locations()) {
    if (!Range{last.offset + 1, chunk.bytes().end}.holds(page.offset) ||
        !Range{last.rows + 1, chunk.chunk().rows}.holds(page.first_row_index)) {
      return std::nullopt;
    }
    last = {page.offset, page.first_row_index};
    add_place(map, last);
  }
  if (map.places.empty() || map.places.front().rows != 0) return std::nullopt;
  return map;
} catch (const parquet::ParquetException&) {
  return std::nullopt;  // The pages themselves will say.
}

// As count_rows(), reading no more of the page than it must.
int64_t peek_rows(PageStream& pages, const Leaf& leaf, RowPlace& place, BufferPool& pool) {
  const PageHeader& header = pages.header();
  if (leaf.max_repetition == 0) return header.values;
  if (header.kind == PageHeader::Kind::kDataV1) {
    return count_rows(pages.open().repetition, header, leaf, place);
  }
  const Buffer padded = pool.take(header.repetition_bytes);
  std::ranges::copy(pages.peek(header.repetition_bytes), padded.data());
  return count_rows(padded.bytes(), header, leaf, place);
}

RowMap map_from_pages(Store& store, ChunkRef chunk, Workspace& workspace) {
  // From a remote store, one request for a short chunk is quicker than one for each header.
  const bool at_once =
      store.requests_in_flight() > 0 && chunk.bytes().size() <= PageStream::kWholePages;
  PageStream pages(store, chunk, at_once ? PageStream::kWholePages : PageStream::kHeadersOnly,
                   workspace);
  RowMap map;
  int64_t rows = 0;
  try {
    while (pages.next()) {
      if (workspace.stop.stop_requested()) throw Cancelled();
      if (!pages.header().is_data() || pages.header().values == 0) continue;
      if (uses_dictionary(pages.header())) map.plain_from = pages.offset() + 1;
      RowPlace place{pages.offset(), rows};
      rows += peek_rows(pages, chunk.column().leaf, place, *workspace.pool);
      add_place(map, place);
    }
  } catch (const Malformed& cause) {
    throw DataError(chunk.damage(pages.offset(), cause));
  }
  if (rows != chunk.chunk().rows) throw miscounted_rows(chunk);
  return map;
}

RowMap build_row_map(Store& store, ChunkRef chunk, Workspace& workspace) {
  std::optional<RowMap> indexed = map_from_offset_index(store, chunk, workspace);
  RowMap map = indexed ? std::move(*indexed) : map_from_pages(store, chunk, workspace);
  map.places.push_back({chunk.bytes().end, chunk.chunk().rows});
  return map;
}

RowExtent find_extent(const RowMap& map, const ChunkRef& chunk, Range rows) {
  const auto first = std::ranges::upper_bound(map.places, rows.begin, {}, &RowPlace::rows) - 1;
  const auto last = std::ranges::partition_point(map.places, [&](const RowPlace& place) {
    return place.rows - (place.mid_row ? 1 : 0) < rows.end;
  });
  RowExtent extent{.from = *first, .end = last->offset};
  if (first->offset < map.plain_from) {
    extent.dictionary = {chunk.bytes().begin, map.places.front().offset};
  }
  for (auto place = first; place < last; ++place) {
    extent.page_bytes = std::max(extent.page_bytes, place[1].offset - place->offset);
  }
  return extent;
}

}  // namespace

int64_t count_rows(Bytes repetition, const PageHeader& header, const Leaf& leaf, RowPlace& place) {
  if (leaf.max_repetition == 0) return header.values;
  int64_t rows = 0;
  place.mid_row = true;
  for_each_low({repetition, header.values, static_cast<uint32_t>(leaf.max_repetition)},
               [&](int64_t slot, int level) {
                 if (level == 0) ++rows;
                 if (level == 0 && slot == 0) place.mid_row = false;
                 return true;
               });
  if (place.mid_row && place.rows == 0) throw Malformed("it continues a row that never began");
  return rows;
}

DataError miscounted_rows(const ChunkRef& chunk) {
  return DataError{text(chunk.name(), ": its pages do not hold the ", chunk.chunk().rows,
                        " rows that the file's metadata says. The file is damaged, or its writer",
                        " miscounts. Restore it or write it again.")};
}

RowExtent RowMaps::locate(Store& store, ChunkRef chunk, Range rows, Workspace& workspace) const {
  const Range bytes = chunk.bytes();
  // With no offset index, finding the pages may itself cost a pass over them.
  const int64_t most = offset_index_of(chunk).empty() ? 2 * rows.size() : rows.size();
  if (most >= chunk.chunk().rows || bytes.size() <= kSmallChunkBytes) {
    return {.from = {.offset = bytes.begin}, .end = bytes.end, .page_bytes = bytes.size()};
  }
  return find_extent(*get(store, chunk, workspace), chunk, rows);
}

std::shared_ptr<const RowMap> RowMaps::get(Store& store, ChunkRef chunk,
                                           Workspace& workspace) const {
  Known& known = known_.get();
  std::shared_ptr<Slot> slot;
  {
    const std::scoped_lock lock(known.mutex);
    if (known.places > kMostPlacesKept) {
      known.slots.clear();
      known.places = 0;
    }
    std::shared_ptr<Slot>& entry = known.slots[&chunk.chunk()];
    if (!entry) entry = std::make_shared<Slot>();
    slot = entry;
  }
  const Gate::Pass turn = slot->builder.enter(1, workspace.stop);
  if (slot->map.places.empty()) {
    slot->map = build_row_map(store, chunk, workspace);
    const std::scoped_lock lock(known.mutex);
    known.places += slot->map.places.size() + kPlacesInSlot;
  }
  return {slot, &slot->map};
}

}  // namespace tokenlane
