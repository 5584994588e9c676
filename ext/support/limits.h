// What tokenlane refuses before it allocates. docs/limits.md lists the same figures.
#pragma once

#include <cstdint>
#include <limits>

#include "support/small_scale.h"

namespace tokenlane {

inline constexpr int64_t kKiB = int64_t{1} << 10;
inline constexpr int64_t kMiB = int64_t{1} << 20;

inline constexpr int64_t kMaxFooterBytes = 256 * kMiB;
inline constexpr int64_t kMaxPageHeaderBytes = kMiB;
inline constexpr int64_t kMaxPageBytes = small_in_tests(1024 * kMiB);  // Stored or decompressed.
inline constexpr int64_t kMaxPageValues = small_in_tests(int64_t{1} << 30);
inline constexpr int64_t kMaxRowGroupRows = std::numeric_limits<int32_t>::max();
inline constexpr int64_t kMaxRowGroupValues = int64_t{1} << 40;
inline constexpr int64_t kMaxSliceTokens = std::numeric_limits<int32_t>::max();
inline constexpr int64_t kMaxTokenId = std::numeric_limits<int32_t>::max();

}  // namespace tokenlane
