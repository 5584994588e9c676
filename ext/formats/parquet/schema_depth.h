#pragma once

#include <cstdint>

#include "support/byte_reader.h"

namespace tokenlane {

inline constexpr int64_t kMaxSchemaDepth = 256;

// Whether a footer's schema is nested deeper than that. Arrow builds a schema by recursion with no
// limit, so ask before it sees the footer. All other damage is left for Arrow to describe.
bool schema_is_too_deep(Bytes footer);

}  // namespace tokenlane
