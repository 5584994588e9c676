#include "formats/parquet/page_map.h"

#include <algorithm>
#include <optional>

#include "formats/parquet/level_scan.h"
#include "formats/parquet/page_index.h"
#include "formats/parquet/page_stream.h"
#include "support/small_scale.h"

namespace tokenlane {
namespace {

// Seek points closer than this would save no time, and cost memory.
constexpr int64_t kLeastSpacingBytes = small_in_tests(16 * kKiB);
constexpr int64_t kSmallRemoteChunkBytes = small_in_tests(4 * kMiB);

// Headers count tokens, if they count nulls or there are none. Those of version 2 also count rows,
// which is of use only if each page begins with one; old writers break that rule.
std::optional<PageMap> map_from_headers(Store& store, ChunkRef chunk, bool need_rows,
                                        Workspace& workspace) {
  PageMap map;
  SeekPoint point;
  bool has_rows = true;
  bool usable = true;
  for_each_page(store, chunk, PageStream::kHeadersOnly, workspace, [&](PageStream& pages) {
    const PageHeader& header = pages.header();
    const int64_t empty = header.nulls.value_or(0);
    // Null items count as empty rows here, and must not make the documents run backwards.
    has_rows =
        has_rows && header.kind == PageHeader::Kind::kDataV2 && empty <= header.rows &&
        starts_with_row(pages.peek(std::min(header.repetition_bytes, 16)), chunk.column().leaf);
    usable = (has_rows || !need_rows) && empty >= 0 && empty <= header.values;
    if (!usable) return false;
    point.offset = pages.offset();
    map.add(point);
    point.tokens += header.values - empty;
    point.documents += header.rows - empty;
    point.rows += header.rows;
    return true;
  });
  const SeekPoint end = chunk.end();
  has_rows = has_rows && point.rows == end.rows && point.documents == end.documents;
  if (!usable || point.tokens != end.tokens || (need_rows && !has_rows)) return std::nullopt;
  map.table.has_rows = has_rows;
  map.table.points.push_back(end);
  return map;
}

// A page of version 1 begins with its levels, which count its rows. They are about 1% of it.
std::optional<PageMap> map_from_page_starts(Store& store, ChunkRef chunk, Workspace& workspace) {
  if (!PageOpener::opens_starts(chunk.chunk().codec)) return std::nullopt;
  PageMap map{{.has_rows = true}};
  Tally tally;
  PageRows rows;
  const auto add_page = [&](PageStream& pages) {
    const bool is_v1 = pages.header().kind == PageHeader::Kind::kDataV1;
    const std::optional<Page> page = is_v1 ? pages.open_levels() : std::nullopt;
    if (!page) return false;
    read_levels(*page, chunk.column().leaf, chunk.chunk().rows, rows);
    map.add(tally.before(rows, pages.offset()));
    tally.add(rows);
    return rows.null_count == 0;
  };
  try {
    for_each_page(store, chunk, PageStream::kPageStarts + PageStream::kHeadersOnly, workspace,
                  add_page);
    check_counts(chunk, tally.end(0), chunk.end(), true);
  } catch (const DataError&) {
    return std::nullopt;  // The other ways go past the fault, or word it.
  }
  map.table.points.push_back(chunk.end());
  return map;
}

PageMap map_from_levels(Store& store, ChunkRef chunk, Workspace& workspace) {
  PageMap map{{.has_rows = true}};
  const SeekPoint end =
      scan_levels(store, chunk, workspace, [&](const SeekPoint& at, const PageRows& rows) {
        if (rows.null_count > 0) refuse_null(chunk, RowFinder(at, rows).find(rows.nulls.front()));
        map.add(at);
      });
  check_counts(chunk, end, chunk.end(), true);
  map.table.points.push_back(end);
  return map;
}

}  // namespace

void PageMap::add(const SeekPoint& page) {
  if (table.points.empty() || page.offset - table.points.back().offset >= kLeastSpacingBytes) {
    table.points.push_back(page);
  }
}

Extent Extent::whole(const ChunkRef& chunk) {
  return {.from = {.offset = chunk.bytes().begin},
          .to = chunk.end(),
          .page_tokens = chunk.chunk().tokens,
          .page_bytes = chunk.bytes().size()};
}

Extent Extent::of(const SeekTable& table, const ChunkRef& chunk, Axis axis, Range range) {
  const auto points = points_round(table, axis, range);
  Extent extent{.dictionary = {chunk.bytes().begin, table.points.front().offset},
                .from = points.front(),
                .to = points.back(),
                .has_rows = table.has_rows};
  for (size_t i = 1; i < points.size(); ++i) {
    extent.page_tokens = std::max(extent.page_tokens, points[i].tokens - points[i - 1].tokens);
    extent.page_bytes = std::max(extent.page_bytes, points[i].offset - points[i - 1].offset);
  }
  return extent;
}

PageMap build_page_map(Store& store, ChunkRef chunk, bool need_rows, Workspace& workspace) {
  if (const auto points = points_from_page_index(store, chunk, workspace)) {
    PageMap map{{.has_rows = true}};
    for (const SeekPoint& point : *points) map.add(point);
    map.table.points.push_back(chunk.end());
    return map;
  }
  if (auto map = map_from_page_starts(store, chunk, workspace)) return std::move(*map);
  if (auto map = map_from_headers(store, chunk, need_rows, workspace)) return std::move(*map);
  return map_from_levels(store, chunk, workspace);
}

Extent locate_tokens(Store& store, const ChunkCache& cache, const SliceRequest& request,
                     Workspace& workspace) {
  const ChunkRef& chunk = request.chunk;
  if (const SeekTable* ahead = chunk.seek_table()) {
    return Extent::of(*ahead, chunk, request.axis, request.range);
  }
  const bool remote = store.is_remote(chunk.file->info);
  // A map can take a pass of its own, which a range that lacks little would never win back.
  const int64_t whole = along(request.axis, chunk.end());
  if (whole - request.range.size() <= whole / 32 ||
      chunk.bytes().size() <= (remote ? kSmallRemoteChunkBytes : kSmallChunkBytes)) {
    return Extent::whole(chunk);
  }
  const bool need_rows = request.need_rows || request.axis != Axis::kTokens;
  const auto map = cache.get<PageMap>(
      chunk, workspace.stop, [&] { return build_page_map(store, chunk, need_rows, workspace); },
      [&](const PageMap& known) { return known.table.has_rows || !need_rows; });
  return Extent::of(map->table, chunk, request.axis, request.range);
}

}  // namespace tokenlane
