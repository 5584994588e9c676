// From the lengths of rows to the pieces of a range. Every reader cuts with this.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "catalog/slice.h"

namespace tokenlane {

// Is shown the rows from one seek point to another, in order.
class Cutter {
 public:
  Cutter(Axis axis, Range range, const SeekPoint& from, std::span<const Range> wanted = {})
      : axis_(axis),
        range_(range),
        is_sparse_(!wanted.empty()),
        wanted_(wanted),
        next_(along(axis, from)),
        before_{.tokens = from.tokens, .documents = along(Axis::kDocuments, from)} {}

  // Takes the tokens from `point` on: first `continued` more of the row that runs across it, then
  // rows of these `lengths`, of which the last may go on. Returns which of those tokens the pieces
  // hold, counted from the point.
  Range add_rows(const SeekPoint& point, int64_t continued, const auto& lengths) {
    taken_ = {};
    needed_.clear();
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

  // Those of the tokens last taken that are in the request's `wanted`, or all if it has none.
  [[nodiscard]] std::span<const Range> needed() const {
    return is_sparse_ ? std::span(needed_) : std::span(&taken_, taken_.empty() ? 0 : 1);
  }

  // The slice without its values. `to` is the point at which the rows stopped. With no `has_rows`
  // the points knew only their tokens, and the pieces' rows are negative.
  Slice finish(const SeekPoint& to, bool has_rows = true) &&;

 private:
  // `items` are the row's next tokens, after its first `length`.
  void open_row(int64_t row, int64_t length, Range items);
  void end_row();
  void begin_piece(int64_t start);
  void note_needed(Range used, Range along_axis);

  Axis axis_;
  Range range_;
  bool is_sparse_;
  std::span<const Range> wanted_;  // Those that the rows have not passed.
  std::vector<Range> needed_;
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
