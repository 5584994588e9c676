// A lot's line: the pieces of its takes, in the order that batches use them.
//
// Offsets on a line count tokens. Where a unit is a whole sequence, unit u starts at u * seq_len
// and the gaps between pieces are padding. So they are in bins that stand in for concatenated rows.
#pragma once

#include "tokens/best_fit.h"
#include "tokens/blocks.h"

namespace tokenlane {

// Some of a piece; `within` counts its added EOS too.
Piece cut_from(const Piece& piece, Range within);

// The offsets that some of a line's units take.
Range offsets_of(Range units, const Cut& cut);

// What must be read of the token column for some of a block's units.
SliceRequest request_for(const Blocks& blocks, int64_t block, Range units);

// The bins of a block, with the items in their order. Throws DataError if the index counts others.
Fit fit_block(const Pieces& documents, const Blocks& blocks, int64_t block);

// Where some of a block's units lie among the pieces that their request gave.
class Layout {
 public:
  // `fit` is the block's, if it is known. With `fragments`, the pieces are all of the block's.
  // Throws DataError if the index counts other units.
  Layout(Pieces pieces, const Blocks& blocks, int64_t block, Range units, const Fit* fit = nullptr,
         const Fragments& fragments = {});
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;

  // As Portion::lots() takes them.
  [[nodiscard]] const LargeVector<int64_t>& edges() const { return edges_; }
  // Sorted by offset.
  [[nodiscard]] LargeVector<Piece> line_of(const Lot& takes) const;

 private:
  [[nodiscard]] Piece piece(int64_t i) const {
    return fragments_.empty() ? pieces_[i] : fragments_[i];
  }
  // At least.
  [[nodiscard]] size_t count_pieces(const Lot& takes) const;
  [[nodiscard]] Range pieces_in(const Take& take) const;
  void add_tokens(const Take& take, LargeVector<Piece>& line) const;
  void add_bin(const Take& take, LargeVector<Piece>& line) const;

  Pieces pieces_;
  LargeVector<Piece> fragments_;
  const Cut& cut_;
  Range units_;
  LargeVector<int64_t> edges_;
  Fit own_fit_;
  const Fit& fit_;
};

// About what each of a block's documents takes while it is laid out, apart from the line.
int64_t lay_out_bytes_a_document(Packing packing);

}  // namespace tokenlane
