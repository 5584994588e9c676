// From the lengths of rows to the pieces of a range. Every reader cuts with this.
#pragma once

#include <cstdint>

#include "catalog/slice.h"

namespace tokenlane {

// Is shown the rows from one seek point to another, in order.
class Cutter {
 public:
  Cutter(Axis axis, Range range, const SeekPoint& from)
      : axis_(axis),
        range_(range),
        next_(along(axis, from)),
        before_{.tokens = from.tokens, .documents = along(Axis::kDocuments, from)} {}

  // Takes the tokens from `point` on: first `continued` more of the row that runs across it, then
  // rows of these `lengths`, of which the last may go on. Returns which of those tokens the pieces
  // hold, counted from the point.
  Range add_rows(const SeekPoint& point, int64_t continued, const auto& lengths) {
    taken_ = {};
    if (continued > 0) open_row(point.rows - 1, point.carried, {0, continued});
    int64_t item = continued;
    int64_t row = point.rows;
    for (const int64_t length : lengths) {
      end_row();
      open_row(row++, 0, {item, item + length});
      item += length;
    }
    return taken_;
  }

  // The slice without its values. `to` is the point at which the rows stopped.
  Slice finish(const SeekPoint& to) &&;

 private:
  // `items` are the row's next tokens, after its first `length`.
  void open_row(int64_t row, int64_t length, Range items);
  void end_row();
  void begin_piece(int64_t start);

  Axis axis_;
  Range range_;
  Pieces pieces_;
  int64_t next_;  // How far along the axis the rows have come.
  SeekPoint before_;
  int64_t values_ = 0;
  Range taken_;
  // The current row.
  bool open_ = false;
  bool has_piece_ = false;
  int64_t row_ = 0;
  int64_t length_ = 0;
};

}  // namespace tokenlane
