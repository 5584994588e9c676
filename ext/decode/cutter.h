// From the rows of pages to the pieces of a range.
#pragma once

#include <cstdint>
#include <vector>

#include "format/levels.h"
#include "index/page_map.h"

namespace tokenlane {

// What one document has in common with one range.
struct Piece {
  int64_t place = 0;        // Where the packer puts it in its part's line.
  int64_t start = 0;        // Of its first token within the document.
  int32_t first_value = 0;  // Where its tokens lie among the decoded values.
  int32_t tokens = 0;       // Without an added EOS, which is not stored; so it may be 0.
  int32_t row = 0;          // In the row group. This and `start` need an extent that has rows.
  bool eos = false;         // Whether an added EOS follows.
  bool trimmed = false;     // Whether its front was dropped only to save memory.

  [[nodiscard]] int64_t size() const { return int64_t{tokens} + (eos ? 1 : 0); }
};

// Is shown the pages of an extent in order, and collects the pieces of a range within it.
class Cutter {
 public:
  Cutter(Axis axis, Range range, const Extent& extent)
      : axis_(axis),
        range_(range),
        extent_(extent),
        next_(along(axis, extent.from)),
        before_{.tokens = extent.from.tokens, .documents = along(Axis::kDocuments, extent.from)} {}

  // Returns which of the page's items the pieces hold. They follow those of the pages before.
  Range add_page(const Place& place, const PageRows& rows);
  // The chunk's tokens and whole documents before the first piece.
  [[nodiscard]] Place before() const { return before_; }
  std::vector<Piece> finish() &&;

 private:
  void add_items(Range items);
  void end_row();

  Axis axis_;
  Range range_;
  const Extent& extent_;
  std::vector<Piece> pieces_;
  int64_t next_;  // How far along the axis the pages have come.
  Place before_;
  int64_t values_ = 0;
  Range taken_;
  // The current row.
  bool open_ = false;
  bool has_piece_ = false;
  int64_t row_ = 0;
  int64_t length_ = 0;
};

}  // namespace tokenlane
