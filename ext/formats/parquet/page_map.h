// Page maps: which pages of a chunk hold a range of its tokens, documents or rows.
#pragma once

#include <cstdint>
#include <limits>

#include "catalog/axis.h"
#include "catalog/chunk_cache.h"
#include "catalog/slice.h"
#include "support/workspace.h"

namespace tokenlane {

// A seek table whose offsets are those of data pages.
struct PageMap {
  SeekTable table;
  int64_t plain_from = std::numeric_limits<int64_t>::max();  // No later page uses the dictionary.

  // Leaves out a page that is so near the last that it would save no time.
  void add(const SeekPoint& page);
  [[nodiscard]] int64_t bytes() const {
    return std::ssize(table.points) * int64_t{sizeof(SeekPoint)};
  }
};

// The pages to read for a range.
struct Extent {
  Range dictionary;  // Bytes; empty if the pages need none, or begin with it.
  SeekPoint from;
  SeekPoint to;
  bool has_rows = true;
  // No page has more than these.
  int64_t page_tokens = 0;
  int64_t page_bytes = 0;

  static Extent whole(const ChunkRef& chunk);
  static Extent of(const SeekTable& table, const ChunkRef& chunk, Axis axis, Range range);

  [[nodiscard]] int64_t bytes() const { return dictionary.size() + to.offset - from.offset; }
};

// Up to this size it is quicker to read a whole local chunk than to find its pages.
inline constexpr int64_t kSmallChunkBytes = small_in_tests(64 * kKiB);

// By the cheapest sure way: the page index, the pages' starts or headers, or a pass over the
// levels.
PageMap build_page_map(Store& store, ChunkRef chunk, bool need_rows, Workspace& workspace);

// Builds the chunk's page map if it is needed and not known.
Extent locate_tokens(Store& store, const ChunkCache& cache, const SliceRequest& request,
                     Workspace& workspace);

}  // namespace tokenlane
