// Arrow's CRC-32 looks up each byte, which takes longer than to decode it. But a checksum is a
// remainder, so carry-less multiplication can first fold a long input into a short one with the
// same.
#include "simd/crc32.h"

#include <arrow/util/crc32.h>

#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tokenlane {
namespace {

uint32_t go_on(uint32_t so_far, const void* bytes, size_t size) {
  return arrow::internal::crc32(so_far, bytes, size);
}

#ifdef __x86_64__
constexpr size_t kChains = 8;  // Enough to hide the time of a multiplication.
constexpr size_t kStride = kChains * sizeof(__m128i);

// x to that power, modulo the CRC's polynomial, with its bits in the order of the data's.
constexpr int64_t power_of_x(size_t exponent) {
  uint32_t remainder = 0x80000000;
  while (exponent-- > 0) remainder = (remainder >> 1) ^ ((remainder & 1) * 0xEDB88320);
  return int64_t{remainder} << 1;
}

[[gnu::target("avx,pclmul")]] uint32_t crc32_by_folding(Bytes bytes) {
  constexpr int64_t kForFirstHalf = power_of_x((8 * kStride) + 32);
  constexpr int64_t kForSecondHalf = power_of_x((8 * kStride) - 32);
  const __m128i one_stride_on = _mm_set_epi64x(kForSecondHalf, kForFirstHalf);
  __m128i chains[kChains];  // NOLINT(modernize-avoid-c-arrays): std::array drops its attributes.
  std::memcpy(chains, bytes.data(), kStride);
  chains[0] ^= _mm_cvtsi32_si128(-1);
  for (bytes = bytes.subspan(kStride); bytes.size() >= kStride; bytes = bytes.subspan(kStride)) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kChains; ++i) {
      chains[i] = _mm_clmulepi64_si128(chains[i], one_stride_on, 0x00) ^
                  _mm_clmulepi64_si128(chains[i], one_stride_on, 0x11) ^
                  _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.data()) + i);
    }
  }
  // The first bits are inverted already, and ~0 keeps Arrow from doing it again.
  return go_on(go_on(~0U, chains, kStride), bytes.data(), bytes.size());
}
#endif

}  // namespace

uint32_t crc32_of(Bytes bytes) {
#ifdef __x86_64__
  if (bytes.size() >= kStride && __builtin_cpu_supports("avx") &&
      __builtin_cpu_supports("pclmul")) {
    return crc32_by_folding(bytes);
  }
#endif
  return go_on(0, bytes.data(), bytes.size());
}

}  // namespace tokenlane
