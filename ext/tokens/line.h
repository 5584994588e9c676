// A part's line: its pieces in the order that a lane reads them.
//
// Offsets on a line count tokens. Where a unit is a whole sequence, unit u starts at u * seq_len
// and the gaps between pieces are padding.
#pragma once

#include <vector>

#include "order/ring.h"
#include "tokens/blocks.h"

namespace tokenlane {

// The offsets that some of a line's units take.
Range offsets_of(Range units, const Cut& cut);

// What must be read of the token column to lay the part out.
SliceRequest request_for(const Blocks& blocks, const Part& part);

// The line, sorted by offset, from the pieces that the request gave.
std::vector<Piece> lay_out(std::vector<Piece> pieces, const Blocks& blocks, const Ring& ring,
                           const Part& part);

// Drops all of the line outside `offsets`.
void trim(std::vector<Piece>& line, Range offsets, const Cut& cut);

}  // namespace tokenlane
