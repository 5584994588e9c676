// Row maps: which bytes of a table's chunk hold a range of its rows. Unlike a token column's page
// map, one needs no count of values, so the file's offset index or the page headers mostly give it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "format/page_header.h"
#include "index/index.h"
#include "support/process.h"
#include "support/workspace.h"

namespace tokenlane {

// The start of a page.
struct RowPlace {
  int64_t offset = 0;
  int64_t rows = 0;      // Those begun before it.
  bool mid_row = false;  // Whether the last of those runs into it.
};

struct RowMap {
  std::vector<RowPlace> places;  // From the first data page to the chunk's end.
  int64_t plain_from = 0;        // No page from this offset on uses the dictionary.
};

// The pages to read for a range.
struct RowExtent {
  Range dictionary;  // Bytes; empty if the pages need none, or begin with it.
  RowPlace from;
  int64_t end = 0;
  int64_t page_bytes = 0;  // The most in any page as stored, at most.

  [[nodiscard]] int64_t bytes() const { return dictionary.size() + end - from.offset; }
};

// Returns the rows that begin on the page at `place`, and sets its `mid_row`. Throws Malformed.
int64_t count_rows(Bytes repetition, const PageHeader& header, const Leaf& leaf, RowPlace& place);

// The error for a chunk whose pages have more or fewer rows than the file says.
DataError miscounted_rows(const ChunkRef& chunk);

// Builds each map when it is first needed, and keeps it. Any thread may call, but must hold no pass
// of the scratch gate.
class RowMaps {
 public:
  RowExtent locate(Store& store, ChunkRef chunk, Range rows, Workspace& workspace) const;

 private:
  struct Slot {
    Gate builder;
    RowMap map;  // Never changed once it has places.
  };
  struct Known {
    std::mutex mutex;
    std::map<const Chunk*, std::shared_ptr<Slot>> slots;
    size_t places = 0;
  };

  std::shared_ptr<const RowMap> get(Store& store, ChunkRef chunk, Workspace& workspace) const;

  PerProcess<Known> known_;
};

}  // namespace tokenlane
