// A part's line: its pieces in the order that a lane reads them.
#pragma once

#include <optional>
#include <span>

#include "order1/ring.h"

namespace tokenlane::order1 {

// The takes within a range of the line. `edges` are as for Portion::lots().
Lot lay_out(const Ring& ring, const Part& part, Range line, std::span<const int64_t> edges);

}  // namespace tokenlane::order1
