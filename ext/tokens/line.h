// A part's line: its pieces in the order that a lane reads them.
//
// Offsets on a line count tokens. Where a unit is a whole sequence, unit u starts at u * seq_len
// and the gaps between pieces are padding.
#pragma once

#include "order/ring.h"
#include "tokens/best_fit.h"
#include "tokens/blocks.h"

namespace tokenlane {

// Some of a piece; `within` counts its added EOS too.
Piece cut_from(const Piece& piece, Range within);

// The offsets that some of a line's units take.
Range offsets_of(Range units, const Cut& cut);

// What must be read of the token column to lay the part out.
SliceRequest request_for(const Blocks& blocks, const Part& part);

// The bins of a block, from its documents. Throws DataError if the index counts others.
Fit fit_block(const Pieces& documents, const Blocks& blocks, int64_t block);

// What the line has within `offsets`, sorted by offset, from the pieces that the request gave.
// `fit` is the block's, if it is known.
LargeVector<Piece> lay_out(Pieces pieces, const Blocks& blocks, const Ring& ring, const Part& part,
                           Range offsets, const Fit* fit = nullptr);

// About what each of a block's documents takes while it is laid out, apart from the line.
int64_t lay_out_bytes_a_document(Packing packing);

}  // namespace tokenlane
