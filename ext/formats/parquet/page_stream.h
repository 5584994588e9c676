#pragma once

#include <cstdint>
#include <functional>

#include "catalog/index.h"
#include "formats/parquet/page.h"
#include "support/workspace.h"

namespace tokenlane {

// Goes through the pages of a chunk of any size in bounded memory. Only what is asked for is read,
// with `read_ahead` bytes after it. The thread must hold no pass of the workspace's scratch gate.
class PageStream {
 public:
  static constexpr int64_t kHeadersOnly = kKiB;
  static constexpr int64_t kPageStarts = 4 * kKiB;
  static constexpr int64_t kWholePages = 4 * kMiB;

  PageStream(Store& store, ChunkRef chunk, int64_t read_ahead, Workspace& workspace);

  // Moves to the next page, or returns false at the chunk's end. These all throw Malformed.
  bool next();
  // The first `count` bytes of the page's body, as stored.
  Bytes peek(int64_t count);
  // Valid until the next call of any method.
  Page open();
  // Only the levels of a page of version 1, unless they take over 256 KiB. See open_start().
  std::optional<Page> open_levels();

  [[nodiscard]] const PageHeader& header() const { return header_; }
  [[nodiscard]] int64_t offset() const { return offset_; }

 private:
  // At least `count` bytes from `offset` on, or as many as the chunk has.
  Bytes fetch(int64_t offset, int64_t count);

  Store& store_;
  ChunkRef chunk_;
  int64_t read_ahead_;
  Workspace& workspace_;
  Gate::Permit permit_;
  PageOpener opener_;
  Buffer buffer_;
  Range buffered_;
  PageHeader header_;
  int64_t offset_;
};

// Shows `visit` each page that has values, until it returns false, and `on_dictionary` the
// dictionary. Throws DataError, with the page's offset, in place of Malformed.
void for_each_page(Store& store, ChunkRef chunk, int64_t read_ahead, Workspace& workspace,
                   const std::function<bool(PageStream&)>& visit,
                   const std::function<void(PageStream&)>& on_dictionary = {});

}  // namespace tokenlane
