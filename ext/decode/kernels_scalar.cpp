#include <algorithm>
#include <limits>

#include "decode/kernels.h"
#include "format/runs.h"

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
constexpr DecodeKernels<T> kDecode{look_up<T>, from_plain<uint32_t, T>, from_plain<uint64_t, T>};

}  // namespace

const Kernels& scalar_kernels() {
  static constexpr Kernels kScalar{"scalar", kDecode<uint16_t>, kDecode<int32_t>, widen};
  return kScalar;
}

#ifndef TOKENLANE_HIGHWAY
const std::vector<Kernels>& usable_kernels() {
  static const auto& kernels = *new std::vector{scalar_kernels()};
  return kernels;
}
#endif

}  // namespace tokenlane
