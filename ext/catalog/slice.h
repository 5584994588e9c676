// A slice: a range of one column of tokens, decoded.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "catalog/axis.h"
#include "simd/loops.h"
#include "support/buffer.h"
#include "support/large_vector.h"

namespace tokenlane {

// What one document has in common with one range.
struct Piece {
  int64_t line_offset = 0;  // Where the packer puts it on its line.
  int64_t start = 0;        // How many of the document's tokens come before it.
  int32_t first_value = 0;  // Where its tokens lie among the decoded values.
  int32_t tokens = 0;       // Without an added EOS, which is not stored; so it may be 0.
  int32_t row = 0;          // In the row group. For this and `start`, see SliceRequest::need_rows.
  bool eos = false;         // Whether an added EOS follows.
  bool goes_on = false;     // Whether it continues the piece before it in its sequence, if any.
  bool excluded = false;
  bool follows_gap = false;  // As its take does, if it is the take's first.

  [[nodiscard]] int64_t size() const { return int64_t{tokens} + (eos ? 1 : 0); }
};

// A range's pieces in storage order, in a quarter of the memory of so many Pieces.
struct Pieces {
  struct Entry {
    int32_t end_value;  // Each piece's values start where those of the one before end.
    int32_t row;
    bool operator==(const Entry&) const = default;
  };

  LargeVector<Entry> entries;
  int64_t first_start = 0;  // Only the first piece can start inside its document.
  int64_t with_eos = 0;     // So many of them, from the first on, are followed by an added EOS.

  [[nodiscard]] int64_t size() const { return std::ssize(entries); }
  [[nodiscard]] int32_t tokens() const { return entries.empty() ? 0 : entries.back().end_value; }
  [[nodiscard]] Piece operator[](int64_t i) const {
    const int32_t first_value = i == 0 ? 0 : entries[i - 1].end_value;
    return {.start = i == 0 ? first_start : 0,
            .first_value = first_value,
            .tokens = entries[i].end_value - first_value,
            .row = entries[i].row,
            .eos = i < with_eos};
  }
  bool operator==(const Pieces&) const = default;
};

// Decoded values: 16 bits each where they all fit, else 32. Indices and counts are of tokens.
struct Values {
  Buffer buffer;
  bool narrow = false;
  int32_t width = 1;  // The values of each token.

  [[nodiscard]] int64_t item_bytes() const { return int64_t{width} * (narrow ? 2 : 4); }
  [[nodiscard]] const uint8_t* at(int64_t index) const {
    return buffer.data() + (index * item_bytes());
  }
  // For a width of 1.
  [[nodiscard]] int32_t operator[](int64_t index) const {
    return narrow ? buffer.data<uint16_t>()[index] : buffer.data<int32_t>()[index];
  }
  void copy(int64_t first, int64_t count, int32_t* out) const {
    if (narrow) {
      best_loops().widen(buffer.data<uint16_t>() + (first * width), count * width, out);
    } else {
      std::copy_n(buffer.data<int32_t>() + (first * width), count * width, out);
    }
  }
};

// Values that come a few at a time, and are wanted in one buffer.
class ValuesJoiner {
 public:
  [[nodiscard]] bool empty() const { return parts_.empty(); }
  // Takes the first `count` of them.
  void add(Values values, int64_t count) { parts_.push_back({std::move(values), count}); }
  // All that were added. It is empty afterwards.
  [[nodiscard]] Values join(BufferPool& pool);

 private:
  struct Counted {
    Values values;
    int64_t count = 0;
  };
  std::vector<Counted> parts_;
};

struct Slice {
  Pieces pieces;
  Values values;
  SeekPoint before;  // Only `tokens` and `documents` are set: the chunk's, before the first value.
};

struct SliceRequest {
  ChunkRef chunk;
  Axis axis = Axis::kTokens;
  Range range;  // Not empty.
  // Along Axis::kTokens, it may cost a pass for pieces to know their rows. Without this, the rows
  // are then negative, and a start only tells whether it is 0.
  bool need_rows = false;
  // If the whole chunk will be read in ranges of about this many tokens, the reader warns of a
  // layout which makes that slow.
  int64_t block_tokens = 0;
  // If there are any, a reader may leave the values outside these parts of the range unset. They
  // are in rising order, and must outlive the read.
  std::span<const Range> wanted;
  int32_t width = 1;  // That which its inner lists must have, if it has any.
};

}  // namespace tokenlane
