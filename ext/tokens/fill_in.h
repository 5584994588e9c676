// Fill-in-the-middle: a span of a piece moves to its end, and three sentinels mark the parts.
#pragma once

#include <cstdint>
#include <optional>

#include "catalog/slice.h"
#include "support/random.h"

namespace tokenlane {

// A piece's values in the order in which they come. Each of the three inner parts follows its
// sentinel. In the layout SPM the `prefix` is empty, and the `middle` begins with it.
struct Infilled {
  Range head;  // A BOS.
  Range prefix;
  Range suffix;
  Range middle;
  Range tail;  // From the EOS on.
};

// One source's. docs/order.md has the rule, on which stored runs depend.
struct Filling {
  static constexpr int64_t kSentinels = 3;
  static constexpr int64_t kAlways = int64_t{1} << 32;

  int64_t rate = 0;  // Both are out of kAlways.
  int64_t spm_rate = 0;
  int32_t prefix = 0;
  int32_t middle = 0;
  int32_t suffix = 0;
  std::optional<int32_t> bos;
  // The text that is rearranged ends at the first of either.
  std::optional<int32_t> eos;
  std::optional<int32_t> eod;

  // For those of the `tokens`, whose room begins at `offset` in that sequence. Nothing if they stay
  // as they are.
  [[nodiscard]] std::optional<Infilled> draw(const Values& tokens, Range piece, uint64_t seed,
                                             int64_t sequence, int64_t offset) const;
};

}  // namespace tokenlane
