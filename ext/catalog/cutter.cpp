#include "catalog/cutter.h"

#include <limits>

namespace tokenlane {

Slice Cutter::finish(const SeekPoint& to, bool has_rows) && {
  if (to.carried == 0) end_row();
  if (!has_rows) {  // They stay negative when the rows of other row groups are added.
    for (Pieces::Entry& entry : pieces_.entries) entry.row = std::numeric_limits<int32_t>::min();
  }
  return {.pieces = std::move(pieces_), .before = before_};
}

void Cutter::open_row(int64_t row, int64_t length, Range items) {
  open_ = true;
  row_ = row;
  length_ = length;
  Range used = range_.holds(next_) ? items : Range{};
  Range along_axis{next_, next_ + 1};
  if (counts_tokens(axis_)) {
    const int64_t shift = items.begin - next_;
    used = items.within({range_.begin + shift, range_.end + shift});
    along_axis = {used.begin - shift, used.end - shift};
    next_ += items.size();
  }
  if (pieces_.entries.empty())
    before_.tokens += used.empty() ? items.size() : used.begin - items.begin;
  if (!used.empty()) {
    if (!has_piece_) begin_piece(length_ + used.begin - items.begin);
    values_ += used.size();
    pieces_.entries.back().end_value = static_cast<int32_t>(values_);
    taken_ = {taken_.empty() ? used.begin : taken_.begin, used.end};
    note_needed(used, along_axis);
  }
  length_ += items.size();
}

void Cutter::note_needed(Range used, Range along_axis) {
  while (!wanted_.empty() && wanted_.front().end <= along_axis.begin) wanted_ = wanted_.subspan(1);
  const int64_t shift = used.begin - along_axis.begin;
  for (const Range wanted : wanted_) {
    if (wanted.begin >= along_axis.end) return;
    const Range own =
        counts_tokens(axis_) ? used.within({wanted.begin + shift, wanted.end + shift}) : used;
    if (own.empty()) continue;
    if (needed_.empty() || needed_.back().end < own.begin) needed_.push_back(own);
    needed_.back().end = std::max(needed_.back().end, own.end);
  }
}

void Cutter::end_row() {
  const bool document = open_ && length_ > 0;
  if (document && axis_ == Axis::kTokensAndEos && range_.holds(next_)) {
    if (!has_piece_) begin_piece(length_);
    ++pieces_.with_eos;
  }
  if (document && pieces_.entries.empty()) ++before_.documents;
  if (axis_ == Axis::kRows ? open_ : document && axis_ != Axis::kTokens) ++next_;
  open_ = false;
  has_piece_ = false;
}

void Cutter::begin_piece(int64_t start) {
  if (pieces_.entries.empty()) pieces_.first_start = start;
  pieces_.entries.push_back({static_cast<int32_t>(values_), static_cast<int32_t>(row_)});
  has_piece_ = true;
}

}  // namespace tokenlane
