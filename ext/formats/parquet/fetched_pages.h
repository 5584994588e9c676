// The fetch and the page loop that tokens and tables share.
#pragma once

#include <cstdint>

#include "formats/parquet/page.h"
#include "formats/parquet/page_map.h"

namespace tokenlane {

// Is shown the opened pages of an extent, in order. Its methods may throw Malformed.
class PageSink {
 public:
  virtual ~PageSink() = default;

  // Called just before the first page that uses it: it may be far larger than the range wanted.
  virtual void set_dictionary(const Page& page) = 0;
  // Returns whether it wants the next page too.
  virtual bool add_page(const Page& page, int64_t offset) = 0;
};

// The stored bytes of an extent.
class FetchedPages {
 public:
  FetchedPages() = default;
  FetchedPages(Store& store, ChunkRef chunk, const Extent& extent, Workspace& workspace);

  // Throws DataError, with the page's offset, in place of Malformed.
  void show(PageSink& sink, Workspace& workspace) const;

 private:
  // Where in the file the bytes that are still to be decoded begin.
  [[nodiscard]] int64_t offset_of(Bytes rest) const;

  ChunkRef chunk_;
  Extent extent_;
  Buffer bytes_;  // The dictionary, then the pages.
};

}  // namespace tokenlane
