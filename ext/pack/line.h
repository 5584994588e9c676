// A part's line: its pieces in the order that a lane reads them.
//
// Places on a line count tokens. Where a unit is a whole sequence, unit u starts at u * seq_len and
// the gaps between pieces are padding.
#pragma once

#include <vector>

#include "decode/slice.h"
#include "order/ring.h"
#include "pack/source.h"

namespace tokenlane {

// The places that some of a line's units take.
Range places_of(Range units, const Cut& cut);

// What must be read of the token column to lay the part out.
SliceRequest request_for(const Source& source, const Part& part);

// The line, sorted by place, from the pieces that the request gave.
std::vector<Piece> lay_out(std::vector<Piece> pieces, const Source& source, const Ring& ring,
                           const Part& part);

// Drops all of the line outside `places`.
void trim(std::vector<Piece>& line, Range places, const Cut& cut);

}  // namespace tokenlane
