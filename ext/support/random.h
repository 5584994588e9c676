// The order's random numbers. Checkpoints depend on every bit of them, so they use integers only
// and nothing from a library. docs/order.md defines them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace tokenlane {

inline constexpr uint64_t kGoldenGamma = 0x9E3779B97F4A7C15;

// The finaliser of SplitMix64.
constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// A hash of separate fields, so that seed 1 in epoch 0 has nothing to do with seed 0 in epoch 1.
class Key {
 public:
  explicit Key(uint64_t seed) : hash_(mix(seed + kGoldenGamma)) {}

  [[nodiscard]] Key with(uint64_t field) const { return Key(hash_ ^ field); }
  template <typename Purpose>
    requires std::is_enum_v<Purpose>
  [[nodiscard]] Key with(Purpose purpose) const {
    return with(static_cast<uint64_t>(purpose));
  }
  [[nodiscard]] Key with(std::string_view name) const {
    Key key = with(name.size());
    for (const char byte : name) key = key.with(static_cast<uint8_t>(byte));
    return key;
  }
  [[nodiscard]] uint64_t hash() const { return hash_; }

 private:
  uint64_t hash_;
};

// SplitMix64.
class Random {
 public:
  explicit Random(Key key) : state_(key.hash()) {}

  // From 0 to `bound` - 1, with a bias under bound / 2^64.
  int64_t below(int64_t bound) {
    state_ += kGoldenGamma;
    return static_cast<int64_t>((static_cast<unsigned __int128>(mix(state_)) * bound) >> 64);
  }

  // Fisher-Yates, from the back.
  template <typename T>
  void shuffle(std::span<T> items) {
    for (int64_t left = std::ssize(items); left > 1; --left) {
      std::swap(items[left - 1], items[below(left)]);
    }
  }

 private:
  uint64_t state_;
};

}  // namespace tokenlane
