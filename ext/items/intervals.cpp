#include "items/intervals.h"

#include <algorithm>

#include "items/transform.h"
#include "support/errors.h"

namespace tokenlane {
namespace {

// Adds a packed piece, cut wherever the rules say that a document ends.
void add_parts(FinishedBatch& batch, int64_t row, const Interval& whole,
               const IntervalRules& rules) {
  const int32_t* const tokens = batch.row_of(batch.tokens, row);
  const int32_t* const mask = rules.mask ? batch.row_of(batch.aligned[*rules.mask], row) : nullptr;
  for (int32_t start = whole.start, end = 0; start < whole.start + whole.size; start = end) {
    end = whole.start + whole.size;
    Interval part{.start = start, .piece = whole.piece, .offset = start - whole.start};
    part.follows_gap = start == whole.start && whole.follows_gap;
    if (mask != nullptr) {
      const auto differs = [&](int32_t it) { return it != mask[start]; };
      end = static_cast<int32_t>(std::find_if(mask + start, mask + end, differs) - mask);
      if (mask[start] == 0) part.piece = -1;
      part.follows_gap |= start > 0 && mask[start - 1] == 0;
    }
    if (rules.eod && part.piece >= 0) {
      end = static_cast<int32_t>(std::find(tokens + start, tokens + end - 1, *rules.eod) - tokens);
      ++end;
    }
    part.size = end - start;
    part.real = part.piece >= 0 ? part.size : 0;
    batch.intervals.push_back(part);
  }
}

// From the row's end, so that nothing is overwritten before it has moved.
void spread(int32_t* values, int64_t depth, std::span<const Interval> from,
            std::span<const Interval> to, int32_t fill) {
  const auto at = [&](int32_t token) { return values + (token * depth); };
  for (size_t i = from.size(); i-- > 0;) {
    int32_t* const end = at(to[i].start + from[i].size);
    if (to[i].start > from[i].start) {
      std::copy_backward(at(from[i].start), at(from[i].start + from[i].size), end);
    }
    std::fill(end, at(to[i].start + to[i].size), fill);
  }
}

}  // namespace

void find_intervals(FinishedBatch& batch, const IntervalRules& rules) {
  batch.intervals.reserve(batch.origins.size());
  batch.first_intervals.reserve(batch.rows + 1);
  auto gap = batch.after_gaps.begin();
  for (int32_t piece = 0; piece < std::ssize(batch.origins); ++piece) {
    const int64_t row = batch.boundaries[piece] / batch.width;
    const auto start = static_cast<int32_t>(batch.boundaries[piece] % batch.width);
    const int32_t size = batch.boundaries[piece + 1] - batch.boundaries[piece];
    const bool follows_gap = gap != batch.after_gaps.end() && *gap == piece;
    if (follows_gap) ++gap;
    if (start == 0) batch.first_intervals.push_back(static_cast<int32_t>(batch.intervals.size()));
    if (start < batch.lengths[row]) {
      add_parts(batch, row, {start, size, size, piece, 0, follows_gap}, rules);
    } else {
      batch.intervals.push_back({.start = start, .size = size});
    }
  }
  batch.first_intervals.push_back(static_cast<int32_t>(batch.intervals.size()));
}

void pad_intervals(FinishedBatch& batch, int32_t multiple, const PackOptions& options) {
  if (batch.intervals.size() > batch.origins.size()) {
    throw ConfigError(
        "piece_multiple cannot pad pieces that an attention_mask marks inside rows. Drop "
        "stored padding with Source(unpad=\"attention_mask\"), or leave out piece_multiple.");
  }
  std::vector<Interval> padded;
  std::vector<int32_t> firsts{0};
  for (int64_t row = 0; row < batch.rows; ++row) {
    std::span<const Interval> filled = batch.intervals_in(row);
    if (batch.lengths[row] < batch.width) filled = filled.first(filled.size() - 1);
    int32_t end = 0;
    for (Interval it : filled) {
      it.start = end;
      it.size = static_cast<int32_t>(divide_up(it.size, multiple) * multiple);
      it.follows_gap = true;
      end += it.size;
      padded.push_back(it);
    }
    if (end > batch.width) throw std::logic_error("the packing kept no room for piece_multiple");
    const auto move = [&](const Buffer& buffer, int32_t fill) {
      spread(batch.row_of(buffer, row), batch.depth_of(buffer), filled,
             std::span(padded).last(filled.size()), fill);
    };
    move(batch.tokens, options.pad);
    if (batch.labels.size() > 0) move(batch.labels, kIgnoredLabel);
    for (size_t i = 0; i < batch.aligned.size(); ++i) move(batch.aligned[i], options.fills[i]);
    if (end < batch.width) padded.push_back({end, static_cast<int32_t>(batch.width - end)});
    firsts.push_back(static_cast<int32_t>(padded.size()));
  }
  batch.intervals = std::move(padded);
  batch.first_intervals = std::move(firsts);
}

}  // namespace tokenlane
