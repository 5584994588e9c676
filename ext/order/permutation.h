#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "support/random.h"

namespace tokenlane::order {

// A random order of the numbers below `size` that takes no memory, and can be read either way. It
// is a Feistel network over the next power of two, applied until the number is in range. By
// default each number stays where it is.
class Permutation {
 public:
  Permutation() = default;
  Permutation(int64_t size, Key key) : size_(size), key_(key.hash()) {
    const int bits = std::max<int>(std::bit_width(size_ - 1), 2);
    low_bits_ = bits / 2;
    high_bits_ = bits - low_bits_;
  }

  [[nodiscard]] int64_t at(int64_t place) const { return walk(place, 0); }
  [[nodiscard]] int64_t place_of(int64_t number) const { return walk(number, kRounds - 1); }

 private:
  static constexpr uint64_t kRounds = 4;

  // Each round undoes itself, so the inverse is the same rounds from the last to the first.
  [[nodiscard]] int64_t walk(uint64_t number, uint64_t first_round) const {
    if (size_ <= 1) return static_cast<int64_t>(number);
    const uint64_t low_mask = (uint64_t{1} << low_bits_) - 1;
    const uint64_t high_mask = (uint64_t{1} << high_bits_) - 1;
    do {
      uint64_t low = number & low_mask;
      uint64_t high = number >> low_bits_;
      for (uint64_t count = 0; count < kRounds; ++count) {
        const uint64_t round = count ^ first_round;
        if (round % 2 == 0) {
          high ^= noise(low, round) & high_mask;
        } else {
          low ^= noise(high, round) & low_mask;
        }
      }
      number = (high << low_bits_) | low;
    } while (number >= size_);
    return static_cast<int64_t>(number);
  }

  [[nodiscard]] uint64_t noise(uint64_t half, uint64_t round) const {
    return mix(key_ + (((half * kRounds) + round) * kGoldenGamma));
  }

  uint64_t size_ = 0;
  uint64_t key_ = 0;
  int low_bits_ = 0;
  int high_bits_ = 0;
};

}  // namespace tokenlane::order
