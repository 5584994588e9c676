#include <algorithm>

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

void widen(const uint16_t* values, int64_t count, int32_t* out) { std::copy_n(values, count, out); }

template <typename T>
void send(const int32_t* values, int64_t count, T* out) {
  std::copy_n(values, count, out);
}

template <typename T>
constexpr DecodeLoops<T> kDecode{look_up<T>, convert_plain<uint32_t, T>,
                                 convert_plain<uint64_t, T>};

}  // namespace

const Loops& scalar_loops() {
  static constexpr Loops kScalar{"scalar",      kDecode<uint16_t>, kDecode<int32_t>, widen,
                                 send<int32_t>, send<int64_t>,     count_other_plain};
  return kScalar;
}

}  // namespace tokenlane
