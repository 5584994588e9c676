#include "tokens/boundaries.h"

#include <algorithm>

#include "tokens/line.h"

namespace tokenlane {
namespace {

// `find_starts(piece, on_start)` tells where in a piece documents begin, in rising order.
void cut_line(LargeVector<Piece>& line, const Cut& cut, const auto& find_starts) {
  LargeVector<Piece> finer;
  for (const Piece& piece : line) {
    const int64_t room = cut.packing == Packing::kConcat ? piece.size() : cut.seq_len;
    Piece rest = piece;
    find_starts(piece, [&](int64_t start) {
      if (start < 0 || start >= std::min<int64_t>(piece.tokens, room)) return;
      const int64_t size = piece.line_offset + start - rest.line_offset;
      if (size > 0) finer.push_back(cut_from(rest, {0, size}));
      rest = cut_from(rest, {size, rest.size()});
      rest.goes_on = false;
    });
    finer.push_back(rest);
  }
  line = std::move(finer);
}

// The lengths' indices among the values. None for a row that has none.
Range lengths_of(const Slice& lengths, int32_t row) {
  const auto& entries = lengths.pieces.entries;
  const auto found = std::ranges::lower_bound(entries, row, {}, &Pieces::Entry::row);
  if (found == entries.end() || found->row != row) return {};
  return {lengths.pieces[found - entries.begin()].first_value, found->end_value};
}

}  // namespace

void check_sums(const Pieces& rows, const Slice& lengths, const ChunkRef& chunk, const Cut& cut) {
  for (int64_t i = 0; i < rows.size(); ++i) {
    const Piece row = rows[i];
    const Range own = lengths_of(lengths, row.row);
    const int64_t tokens = row.start + row.tokens;
    int64_t sum = 0;
    for (int64_t at = own.begin; at < own.end && sum != tokens; ++at) {
      sum += lengths.values[at];
    }
    const bool may_go_on = cut.packing == Packing::kConcat && i + 1 == rows.size();
    if (sum == tokens || (may_go_on && sum > tokens)) continue;
    throw ConfigError(text(
        chunk.name(), ", row ", chunk.first_row() + row.row, " of the file: its lengths add up to ",
        sum, ", and the row has ", may_go_on ? "at least " : "", tokens, " tokens. If the rest is",
        " padding, give unpad=. A column of positions or starts needs \"position\" or",
        " \"start\" in its name."));
  }
}

void cut_at_positions(LargeVector<Piece>& line, const Values& positions, const Cut& cut) {
  cut_line(line, cut, [&](const Piece& piece, const auto& on_start) {
    for (int64_t i = piece.goes_on ? 0 : 1; i < piece.tokens; ++i) {
      const int64_t at = piece.first_value + i;
      const int64_t position = positions[at];
      // The token before the first value is in another block.
      if (at == 0 ? position == 0 : position - 1 != positions[at - 1]) on_start(i);
    }
  });
}

void cut_at_lengths(LargeVector<Piece>& line, const Slice& lengths, const Cut& cut) {
  cut_line(line, cut, [&](const Piece& piece, const auto& on_start) {
    const Range own = lengths_of(lengths, piece.row);
    int64_t start = -piece.start;
    for (int64_t at = own.begin; at < own.end; ++at) {
      on_start(start);
      start += lengths.values[at];
    }
  });
}

void cut_at_starts(LargeVector<Piece>& line, const Slice& starts, const Cut& cut) {
  cut_line(line, cut, [&](const Piece& piece, const auto& on_start) {
    const Range own = lengths_of(starts, piece.row);
    int64_t start = 0;
    for (int64_t at = own.begin; at < own.end; ++at) {
      start = std::max<int64_t>(start, starts.values[at]);
      on_start(start - piece.start);
    }
  });
}

}  // namespace tokenlane
