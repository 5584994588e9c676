#include "index/page_map.h"

#include <algorithm>
#include <optional>

#include "index/level_scan.h"
#include "index/page_index.h"
#include "index/page_stream.h"
#include "support/small_scale.h"

namespace tokenlane {
namespace {

// Places closer than this would save no time, and cost memory.
constexpr int64_t kLeastSpacingBytes = small_in_tests(16 * kKiB);
// Up to these sizes it is quicker to read a whole chunk than to find its pages.
constexpr int64_t kSmallLocalChunkBytes = small_in_tests(64 * kKiB);
constexpr int64_t kSmallRemoteChunkBytes = small_in_tests(4 * kMiB);
// 40 MB of maps. Past that they are all dropped, and built again as needed.
constexpr size_t kMostPlacesKept = size_t{1} << 20;

void add_place(PageMap& map, const Place& place) {
  if (map.places.empty() || place.offset - map.places.back().offset >= kLeastSpacingBytes) {
    map.places.push_back(place);
  }
}

// Headers count tokens, if they count nulls or there are none. Those of version 2 also count rows,
// which is of use only if each page begins with one; old writers break that rule.
std::optional<PageMap> map_from_headers(Store& store, ChunkRef chunk, bool need_rows,
                                        Workspace& workspace) {
  PageStream pages(store, chunk, PageStream::kHeadersOnly, workspace);
  PageMap map{.has_rows = true};
  Place place;
  try {
    while (pages.next()) {
      const PageHeader& header = pages.header();
      if (!header.is_data() || header.values == 0) continue;
      const int64_t empty = header.nulls.value_or(0);
      // Null items count as empty rows here, and must not make the documents run backwards.
      map.has_rows = map.has_rows && header.kind == PageHeader::Kind::kDataV2 &&
                     empty <= header.rows &&
                     starts_with_row(pages.peek(std::min(header.repetition_bytes, 16)));
      if ((need_rows && !map.has_rows) || empty < 0 || empty > header.values) return std::nullopt;
      place.offset = pages.offset();
      add_place(map, place);
      place.tokens += header.values - empty;
      place.documents += header.rows - empty;
      place.rows += header.rows;
    }
  } catch (const Malformed& cause) {
    throw DataError(chunk.damage(pages.offset(), cause));
  }
  const Place end = chunk.end();
  map.has_rows = map.has_rows && place.rows == end.rows && place.documents == end.documents;
  if (place.tokens != end.tokens || (need_rows && !map.has_rows)) return std::nullopt;
  map.places.push_back(end);
  return map;
}

PageMap map_from_levels(Store& store, ChunkRef chunk, Workspace& workspace) {
  PageMap map{.has_rows = true};
  const Place end =
      scan_levels(store, chunk, workspace, [&](const Place& at, const PageRows& rows) {
        if (rows.null_count > 0) refuse_null(chunk, RowFinder(at, rows).find(rows.nulls.front()));
        add_place(map, at);
      });
  check_counts(chunk, end, chunk.end(), true);
  map.places.push_back(end);
  return map;
}

Extent find_extent(const PageMap& map, const ChunkRef& chunk, Axis axis, Range range) {
  // A document or row is read from its start, which lies before a page that it runs into.
  const bool whole_rows = axis == Axis::kDocuments || axis == Axis::kRows;
  const auto first = std::ranges::partition_point(map.places,
                                                  [&](const Place& place) {
                                                    return along(axis, place) +
                                                               (whole_rows && place.carried > 0) <=
                                                           range.begin;
                                                  }) -
                     1;
  const auto last = std::ranges::partition_point(
      map.places, [&](const Place& place) { return along(axis, place) < range.end; });
  Extent extent{.dictionary = {chunk.bytes().begin, map.places.front().offset},
                .from = *first,
                .to = *last,
                .has_rows = map.has_rows};
  for (auto place = first; place < last; ++place) {
    extent.page_tokens = std::max(extent.page_tokens, place[1].tokens - place->tokens);
  }
  return extent;
}

}  // namespace

int64_t along(Axis axis, const Place& place) {
  const int64_t open_rows = place.carried > 0 ? 1 : 0;
  switch (axis) {
    case Axis::kTokens:
      return place.tokens;
    case Axis::kTokensAndEos:
      return place.tokens + place.documents - open_rows;
    case Axis::kDocuments:
      return place.documents - open_rows;
    default:
      return place.rows - open_rows;
  }
}

PageMap build_page_map(Store& store, ChunkRef chunk, bool need_rows, Workspace& workspace) {
  if (const auto places = places_from_page_index(store, chunk, workspace)) {
    PageMap map{.has_rows = true};
    for (const Place& place : *places) add_place(map, place);
    map.places.push_back(chunk.end());
    return map;
  }
  if (auto map = map_from_headers(store, chunk, need_rows, workspace)) return std::move(*map);
  return map_from_levels(store, chunk, workspace);
}

Extent PageMaps::locate(Store& store, ChunkRef chunk, Axis axis, Range range, bool need_rows,
                        Workspace& workspace) const {
  const auto& ahead = chunk.column().page_maps;
  if (const auto found = ahead.find(chunk.row_group); found != ahead.end()) {
    return find_extent(*found->second, chunk, axis, range);
  }
  const bool remote = store.requests_in_flight() > 0;
  if (range.size() == along(axis, chunk.end()) ||
      chunk.bytes().size() <= (remote ? kSmallRemoteChunkBytes : kSmallLocalChunkBytes)) {
    return {.from = {.offset = chunk.bytes().begin},
            .to = chunk.end(),
            .page_tokens = chunk.chunk().tokens};
  }
  const auto map = get(store, chunk, need_rows || axis != Axis::kTokens, workspace);
  return find_extent(*map, chunk, axis, range);
}

std::shared_ptr<const PageMap> PageMaps::get(Store& store, ChunkRef chunk, bool need_rows,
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
  if (!slot->map || (need_rows && !slot->map->has_rows)) {
    slot->map = std::make_shared<PageMap>(build_page_map(store, chunk, need_rows, workspace));
    const std::scoped_lock lock(known.mutex);
    known.places += slot->map->places.size() + (sizeof(Slot) / sizeof(Place));
  }
  return slot->map;
}

}  // namespace tokenlane
