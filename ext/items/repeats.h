// OLMo's test for the text that goes with loss spikes.
#pragma once

#include <cstdint>
#include <span>

namespace tokenlane {

// Whether some 1 to 13 tokens come 32 times in a row.
inline bool has_repeats(std::span<const int32_t> tokens) {
  constexpr int64_t kLongestPeriod = 13;
  constexpr int64_t kTimes = 32;
  const int64_t size = std::ssize(tokens);
  for (int64_t period = 1; period <= kLongestPeriod; ++period) {
    const auto comes_again = [&](int64_t i) {
      return i >= 0 && i + period < size && tokens[i] == tokens[i + period];
    };
    // So many tokens in a row come again a period later, so it is enough to look that often.
    const int64_t needed = (kTimes - 1) * period;
    for (int64_t at = needed - 1; at < size; at += needed) {
      if (!comes_again(at)) continue;
      int64_t first = at;
      int64_t end = at + 1;
      while (comes_again(first - 1)) --first;
      while (end - first < needed && comes_again(end)) ++end;
      if (end - first >= needed) return true;
    }
  }
  return false;
}

}  // namespace tokenlane
