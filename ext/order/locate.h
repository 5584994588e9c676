// Where in storage a sequence starts, with no I/O.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "order/order.h"

namespace tokenlane {

// The source and the block of each sequence's first unit. Filler is left out.
std::vector<std::pair<int32_t, int64_t>> locate(const Order& order,
                                                const std::vector<Range>& sequences);

}  // namespace tokenlane
