// The loops that touch every token, once in plain C++ and once for each SIMD target.
#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

namespace tokenlane {

// Those that write tokens as T: uint16_t, or int32_t. Each may read kBufferPadding bytes past its
// inputs. One that returns false met a value that is out of range, and has written rubbish.
template <typename T>
struct DecodeKernels {
  // Looks up `8 * groups` indices of `width` bits (1 to 32) in a dictionary of `size` (1 or more).
  bool (*look_up)(const uint8_t* packed, int width, int64_t groups, const T* dictionary,
                  uint32_t size, T* out);
  // Plain values, which must be from 0 to the largest T.
  bool (*from_int32)(const uint8_t* values, int64_t count, T* out);
  bool (*from_int64)(const uint8_t* values, int64_t count, T* out);
};

struct Kernels {
  const char* name;
  DecodeKernels<uint16_t> narrow;
  DecodeKernels<int32_t> wide;
  void (*widen)(const uint16_t* values, int64_t count, int32_t* out);

  template <typename T>
  [[nodiscard]] const DecodeKernels<T>& writing() const {
    if constexpr (std::is_same_v<T, uint16_t>) {
      return narrow;
    } else {
      return wide;
    }
  }
};

const Kernels& scalar_kernels();

// Those that this CPU can run: the fastest first, the scalar ones last.
const std::vector<Kernels>& usable_kernels();

inline const Kernels& best_kernels() { return usable_kernels().front(); }

}  // namespace tokenlane
