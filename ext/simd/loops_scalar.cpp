#include <algorithm>
#include <limits>

#include "simd/loops.h"

namespace tokenlane {
namespace {

template <typename T>
bool look_up(const uint8_t* packed, int width, int64_t groups, const T* dictionary, uint32_t size,
             T* out) {
  for (int64_t i = 0; i < 8 * groups; ++i) {
    const uint32_t index = unpack_one(packed, width, i);
    if (index >= size) return false;
    out[i] = dictionary[index];
  }
  return true;
}

template <typename Stored, typename T>
bool from_plain(const uint8_t* values, int64_t count, T* out) {
  Stored bits = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto value = load_unaligned<Stored>(values + (i * sizeof(Stored)));
    bits |= value;
    out[i] = static_cast<T>(value);
  }
  return bits <= Stored{std::numeric_limits<T>::max()};
}

void widen(const uint16_t* values, int64_t count, int32_t* out) { std::copy_n(values, count, out); }

template <typename T>
constexpr DecodeLoops<T> kDecode{look_up<T>, from_plain<uint32_t, T>, from_plain<uint64_t, T>};

}  // namespace

const Loops& scalar_loops() {
  static constexpr Loops kScalar{"scalar", kDecode<uint16_t>, kDecode<int32_t>, widen};
  return kScalar;
}

#ifndef TOKENLANE_HIGHWAY
const std::vector<Loops>& usable_loops() {
  static const auto& loops = *new std::vector{scalar_loops()};
  return loops;
}
#endif

}  // namespace tokenlane
