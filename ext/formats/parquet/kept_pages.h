// The pages of a small table, decompressed once and kept. Its parts are about as short as its
// pages, so each page would otherwise be read and decompressed several times in every epoch.
#pragma once

#include <optional>
#include <vector>

#include "formats/parquet/fetched_pages.h"

namespace tokenlane {

// One chunk's pages. Immutable.
class KeptPages {
 public:
  // Reads them all. Throws DataError or StorageError.
  KeptPages(Store& store, ChunkRef chunk, Workspace& workspace);

  // The seek point of the page on which `row` begins.
  [[nodiscard]] const SeekPoint& point_of(int64_t row) const { return page_of(row)->point; }
  // As FetchedPages::show(), from that page on.
  void show(int64_t row, PageSink& sink, const Workspace& workspace) const;

  [[nodiscard]] int64_t bytes() const { return chunk_.chunk().decompressed_bytes; }

 private:
  struct Kept {
    Kept(const Page& opened, const SeekPoint& start, BufferPool& pool);

    SeekPoint point;
    Page page;
    Buffer bytes;
  };

  [[nodiscard]] std::vector<Kept>::const_iterator page_of(int64_t row) const;

  ChunkRef chunk_;
  std::optional<Kept> dictionary_;
  std::vector<Kept> pages_;  // At least one.
};

}  // namespace tokenlane
