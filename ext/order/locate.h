// Where in storage a sequence starts, with no I/O.
#pragma once

#include <cstdint>
#include <vector>

#include "order/order.h"

namespace tokenlane {

// Three numbers for each sequence but filler: its source, the block that it begins in, and a unit
// of the ring. That is as far into the part as the sequence is into the part's shuffled line.
std::vector<int64_t> locate(const Order& order, Range sequences);

}  // namespace tokenlane
