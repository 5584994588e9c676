#pragma once

#include <cstdint>

namespace tokenlane {

// The native tests are built with size thresholds a thousand times lower, so that files of a few
// kilobytes, which a fuzzer can explore, take the paths of large ones.
constexpr int64_t small_in_tests(int64_t size) {
#ifdef TOKENLANE_SMALL_SCALE
  return size / 1024;
#else
  return size;
#endif
}

}  // namespace tokenlane
