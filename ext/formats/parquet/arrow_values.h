// Arrow's own decoders, for whatever the tuned path does not take. Also the tests' oracle.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "catalog/leaf.h"
#include "formats/parquet/page.h"
#include "support/range.h"

namespace tokenlane {

using OnValue = std::function<void(int64_t index, Int128 value)>;

// Calls `on_value` for the `wanted` of a page's `count` integers, booleans or float16 bits, in any
// encoding. `dictionary` may be null. Throws Malformed.
void decode_with_arrow(const Leaf& leaf, const Page* dictionary, const Page& page, int64_t count,
                       Range wanted, const OnValue& on_value);

// Appends the `wanted` of a page's `count` strings, in any encoding that needs no dictionary.
// Throws Malformed.
void decode_texts(const Page& page, int64_t count, Range wanted, std::vector<std::string>& texts);

}  // namespace tokenlane
