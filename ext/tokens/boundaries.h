// The documents inside rows that are packed already. A line's pieces are cut where each begins, and
// stay where they are.
#pragma once

#include "tokens/blocks.h"

namespace tokenlane {

// A document begins wherever a position is not one more than the last.
void cut_at_positions(LargeVector<Piece>& line, const Values& positions, const Cut& cut);

// `lengths` has a piece for each row, with its documents' lengths.
void cut_at_lengths(LargeVector<Piece>& line, const Slice& lengths, const Cut& cut);

// The same with where each of a row's documents starts in it.
void cut_at_starts(LargeVector<Piece>& line, const Slice& starts, const Cut& cut);

// Throws ConfigError, naming `chunk`, if the lengths do not add up to those of the rows. Further
// lengths may follow, as of padding that was dropped.
void check_sums(const Pieces& rows, const Slice& lengths, const ChunkRef& chunk, const Cut& cut);

}  // namespace tokenlane
