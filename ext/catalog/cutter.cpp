#include "catalog/cutter.h"

namespace tokenlane {

Slice Cutter::finish(const SeekPoint& to) && {
  if (to.carried == 0) end_row();
  return {.pieces = std::move(pieces_), .before = before_};
}

void Cutter::open_row(int64_t row, int64_t length, Range items) {
  open_ = true;
  row_ = row;
  length_ = length;
  Range used = range_.holds(next_) ? items : Range{};
  if (axis_ == Axis::kTokens || axis_ == Axis::kTokensAndEos) {
    const int64_t shift = items.begin - next_;
    used = items.within({range_.begin + shift, range_.end + shift});
    next_ += items.size();
  }
  if (pieces_.empty()) before_.tokens += used.empty() ? items.size() : used.begin - items.begin;
  if (!used.empty()) {
    if (!has_piece_) {
      pieces_.push_back({.start = length_ + used.begin - items.begin,
                         .first_value = static_cast<int32_t>(values_),
                         .row = static_cast<int32_t>(row_)});
    }
    has_piece_ = true;
    pieces_.back().tokens += static_cast<int32_t>(used.size());
    values_ += used.size();
    taken_ = {taken_.empty() ? used.begin : taken_.begin, used.end};
  }
  length_ += items.size();
}

void Cutter::end_row() {
  const bool document = open_ && length_ > 0;
  if (document && axis_ == Axis::kTokensAndEos && range_.holds(next_)) {
    if (!has_piece_) pieces_.push_back({.start = length_, .row = static_cast<int32_t>(row_)});
    pieces_.back().eos = true;
  }
  if (document && pieces_.empty()) ++before_.documents;
  if (axis_ == Axis::kRows ? open_ : document && axis_ != Axis::kTokens) ++next_;
  open_ = false;
  has_piece_ = false;
}

}  // namespace tokenlane
