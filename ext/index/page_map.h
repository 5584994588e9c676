// Page maps: which bytes of a chunk hold a range of its tokens, documents or rows.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "index/index.h"
#include "support/process.h"
#include "support/workspace.h"

namespace tokenlane {

// What a range within a chunk counts.
enum class Axis : uint8_t { kTokens, kTokensAndEos, kDocuments, kRows };

// How far along `axis` a place is. A row that runs into the page is still to come.
int64_t along(Axis axis, const Place& place);

// The pages to read for a range.
struct Extent {
  Range dictionary;  // Bytes; empty if there is none apart from the pages.
  Place from;
  Place to;
  bool has_rows = true;
  int64_t page_tokens = 0;  // The most in any page, at most.

  [[nodiscard]] int64_t bytes() const { return dictionary.size() + to.offset - from.offset; }
};

// By the cheapest sure way: the file's page index, else page headers, else a pass over the levels.
PageMap build_page_map(Store& store, ChunkRef chunk, bool need_rows, Workspace& workspace);

// Builds each page map when it is first needed, and keeps it. Any thread may call.
class PageMaps {
 public:
  // With `need_rows` the extent has row numbers even along Axis::kTokens.
  Extent locate(Store& store, ChunkRef chunk, Axis axis, Range range, bool need_rows,
                Workspace& workspace) const;

 private:
  struct Slot {
    Gate builder;
    std::shared_ptr<const PageMap> map;
  };
  struct Known {
    std::mutex mutex;
    std::map<const Chunk*, std::shared_ptr<Slot>> slots;
    size_t places = 0;
  };

  std::shared_ptr<const PageMap> get(Store& store, ChunkRef chunk, bool need_rows,
                                     Workspace& workspace) const;

  PerProcess<Known> known_;
};

}  // namespace tokenlane
