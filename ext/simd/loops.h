// simd/ has the loops that touch every token, once in plain C++ and once with SIMD.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include "support/byte_reader.h"

namespace tokenlane {

// Value number `index` among those packed at `width` bits each. Reads up to 8 bytes past it.
inline uint32_t unpack_one(const uint8_t* packed, int width, int64_t index) {
  const int64_t bit = index * width;
  const uint64_t word = load_unaligned<uint64_t>(packed + (bit / 8)) >> (bit % 8);
  return static_cast<uint32_t>(word & ((uint64_t{1} << width) - 1));
}

// The body of DecodeLoops::from_int32 and from_int64, for whichever instructions its caller has.
template <typename Stored, typename T>
[[gnu::always_inline]] inline bool convert_plain(const uint8_t* values, int64_t count, T* out) {
  Stored bits = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto value = load_unaligned<Stored>(values + (i * sizeof(Stored)));
    bits |= value;
    out[i] = static_cast<T>(value);
  }
  return bits <= Stored{std::numeric_limits<T>::max()};
}

// The same for Loops::count_other.
[[gnu::always_inline]] inline int32_t count_other_plain(const int32_t* values, int32_t count,
                                                        int32_t value) {
  int32_t others = 0;
  for (int32_t i = 0; i < count; ++i) others += values[i] == value ? 0 : 1;
  return others;
}

// The loops that write tokens as T: uint16_t, or int32_t. Each may read kBufferPadding bytes past
// its inputs. One that returns false met a value that is out of range, and has written rubbish.
template <typename T>
struct DecodeLoops {
  // Looks up `8 * groups` indices of `width` bits (1 to 32) in a dictionary of `size` (1 or more).
  bool (*look_up)(const uint8_t* packed, int width, int64_t groups, const T* dictionary,
                  uint32_t size, T* out);
  // Plain values, which must be from 0 to the largest T.
  bool (*from_int32)(const uint8_t* values, int64_t count, T* out);
  bool (*from_int64)(const uint8_t* values, int64_t count, T* out);
};

struct Loops {
  const char* name;
  DecodeLoops<uint16_t> narrow;
  DecodeLoops<int32_t> wide;
  void (*widen)(const uint16_t* values, int64_t count, int32_t* out);
  // These two write past the CPU's caches if they can, which spares reading what was there.
  void (*send_int32)(const int32_t* values, int64_t count, int32_t* out);
  void (*send_int64)(const int32_t* values, int64_t count, int64_t* out);
  // How many of the values are not `value`.
  int32_t (*count_other)(const int32_t* values, int32_t count, int32_t value);

  template <typename T>
  [[nodiscard]] const DecodeLoops<T>& writing() const {
    if constexpr (std::is_same_v<T, uint16_t>) {
      return narrow;
    } else {
      return wide;
    }
  }
};

const Loops& scalar_loops();

// Those that this CPU can run: the fastest first, the scalar ones last.
const std::vector<Loops>& usable_loops();

inline const Loops& best_loops() { return usable_loops().front(); }

}  // namespace tokenlane
