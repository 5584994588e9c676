// The loops in the compiler's own vector types, which need no library. On x86-64 they are compiled
// for AVX2, and used if the CPU has it. Elsewhere they use what every CPU of the kind has.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "simd/loops.h"
#include "support/byte_reader.h"

#ifdef __x86_64__
#include <immintrin.h>
#define VECTORIZED [[gnu::target("avx2")]]
#else
#define VECTORIZED
#endif

namespace tokenlane::vectorized {
namespace {

template <typename T, size_t kLanes>
struct VectorOf {
  using Type [[gnu::vector_size(kLanes * sizeof(T))]] = T;
};
template <typename T, size_t kLanes>
using Vector = VectorOf<T, kLanes>::Type;

template <typename V>
VECTORIZED V load(const void* from) {
  V vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

// Keeps the low bits of each lane, or adds zeros.
template <typename T, typename V>
VECTORIZED void store_as(V vector, T* out) {
  const auto converted = __builtin_convertvector(vector, Vector<T, sizeof(V) / sizeof(vector[0])>);
  std::memcpy(out, &converted, sizeof(converted));
}

template <typename V>
VECTORIZED uint64_t largest_lane(V vector) {
  uint64_t largest = 0;
  for (size_t i = 0; i < sizeof(V) / sizeof(vector[0]); ++i) {
    largest = std::max<uint64_t>(largest, vector[i]);
  }
  return largest;
}

// A value of this many bits lies within four bytes, at whichever bit it starts.
constexpr int kWidestUnpacked = 25;

// A group of eight values is loaded as two halves of 16 bytes, each from the byte that it starts
// in. This is the bit at which a value then starts.
constexpr size_t bit_of(size_t value, size_t width) {
  return (value * width) + (value < 4 ? 0 : 128 - (width / 2 * 8));
}

template <int kWidth, size_t... kByte, size_t... kValue>
VECTORIZED Vector<uint32_t, 8> unpack_group(const uint8_t* group,
                                            std::index_sequence<kByte...> /*32*/,
                                            std::index_sequence<kValue...> /*8*/) {
  const auto both =
      __builtin_shufflevector(load<Vector<uint64_t, 2>>(group),
                              load<Vector<uint64_t, 2>>(group + (kWidth / 2)), 0, 1, 2, 3);
  const auto bytes = reinterpret_cast<Vector<uint8_t, 32>>(both);
  const auto spread =
      __builtin_shufflevector(bytes, bytes, (bit_of(kByte / 4, kWidth) / 8) + (kByte % 4)...);
  const Vector<uint32_t, 8> shifts{(bit_of(kValue, kWidth) % 8)...};
  return (reinterpret_cast<Vector<uint32_t, 8>>(spread) >> shifts) & ((1U << kWidth) - 1);
}

// Writes `8 * groups` values in 16 bits each, or 32 if they need more. Returns the largest.
template <int kWidth>
VECTORIZED uint64_t unpack(const uint8_t* packed, int64_t groups, void* unpacked) {
  auto* out = static_cast<std::conditional_t<kWidth <= 16, uint16_t, uint32_t>*>(unpacked);
  Vector<uint32_t, 8> highest{};
  for (int64_t group = 0; group < groups; ++group, packed += kWidth, out += 8) {
    const auto values =
        unpack_group<kWidth>(packed, std::make_index_sequence<32>(), std::make_index_sequence<8>());
    highest = highest > values ? highest : values;
    store_as(values, out);
  }
  return largest_lane(highest);
}

constexpr auto kUnpackers = []<int... kWidth>(std::integer_sequence<int, kWidth...>) {
  return std::array{&unpack<kWidth>...};
}(std::make_integer_sequence<int, kWidestUnpacked + 1>());

// Of `8 * groups` values that are stored in 16 bits each.
VECTORIZED uint64_t largest_of(const uint8_t* values, int64_t groups) {
  Vector<uint16_t, 8> highest{};
  for (int64_t group = 0; group < groups; ++group) {
    const auto loaded = load<Vector<uint16_t, 8>>(values + (16 * group));
    highest = highest > loaded ? highest : loaded;
  }
  return largest_lane(highest);
}

// Loads each entry straight into its lane: a gather takes twice as long on AMD's cores.
template <typename Index, typename T>
VECTORIZED void translate(const uint8_t* indices, int64_t groups, const T* dictionary, T* out) {
  using TwoIndices = std::conditional_t<sizeof(Index) == 2, uint32_t, uint64_t>;
  constexpr size_t kEntries = 16 / sizeof(T);
  for (const T* const end = out + (8 * groups); out < end; out += kEntries) {
    Vector<T, kEntries> entries{};
#pragma GCC unroll 4
    for (size_t i = 0; i < kEntries; i += 2, indices += sizeof(TwoIndices)) {
      const auto both = load_unaligned<TwoIndices>(indices);
      entries[i] = dictionary[static_cast<Index>(both)];
      entries[i + 1] = dictionary[both >> (8 * sizeof(Index))];
    }
    store_as(entries, out);
  }
}

template <typename Index, typename T>
VECTORIZED bool look_up_as(const uint8_t* packed, int width, int64_t groups, const T* dictionary,
                           uint32_t size, T* out) {
  constexpr int64_t kGroupsAtOnce = 64;
  alignas(64) std::array<Index, 8 * kGroupsAtOnce> unpacked;
  for (int64_t first = 0; first < groups; first += kGroupsAtOnce) {
    const int64_t count = std::min(kGroupsAtOnce, groups - first);
    const uint8_t* indices = packed + (first * width);
    if (width == 16) {
      if (largest_of(indices, count) >= size) return false;
    } else {
      if (kUnpackers[width](indices, count, unpacked.data()) >= size) return false;
      indices = reinterpret_cast<const uint8_t*>(unpacked.data());
    }
    translate<Index>(indices, count, dictionary, out + (8 * first));
  }
  return true;
}

template <typename T>
bool look_up(const uint8_t* packed, int width, int64_t groups, const T* dictionary, uint32_t size,
             T* out) {
  if (width > kWidestUnpacked) {
    return scalar_loops().writing<T>().look_up(packed, width, groups, dictionary, size, out);
  }
  const auto loop = width <= 16 ? look_up_as<uint16_t, T> : look_up_as<uint32_t, T>;
  return loop(packed, width, groups, dictionary, size, out);
}

// Given the instructions, compilers do better with this loop than with one in vector types.
template <typename Stored, typename T>
VECTORIZED bool from_plain(const uint8_t* values, int64_t count, T* out) {
  return convert_plain<Stored>(values, count, out);
}

VECTORIZED void widen_eight(const uint16_t* values, int32_t* out) {
  const Vector<int32_t, 8> wide{values[0], values[1], values[2], values[3],
                                values[4], values[5], values[6], values[7]};
  store_as(wide, out);
}

VECTORIZED void widen(const uint16_t* values, int64_t count, int32_t* out) {
  if (count < 8) {
    std::copy_n(values, count, out);
    return;
  }
  // The first and the last vector overlap the others, none of which then straddles a cache line.
  widen_eight(values, out);
  const int64_t last = count - 8;
  const auto askew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(out) / sizeof(*out) % 8);
  for (int64_t i = 8 - askew; i < last; i += 8) widen_eight(values + i, out + i);
  widen_eight(values + last, out + last);
}

template <typename T>
VECTORIZED void send(const int32_t* values, int64_t count, T* out) {
  int64_t i = 0;
#ifdef __x86_64__
  // Only whole cache lines.
  constexpr int64_t kLine = 64 / sizeof(T);
  const auto askew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(out) / sizeof(T) % kLine);
  const int64_t first = std::min((kLine - askew) % kLine, count);
  const int64_t end = first + ((count - first) / kLine * kLine);
  std::copy_n(values, first, out);
  for (i = first; i < end; i += kLine / 2) {
    const __m256i half = sizeof(T) == 4 ? load<__m256i>(values + i)
                                        : _mm256_cvtepi32_epi64(load<__m128i>(values + i));
    _mm256_stream_si256(reinterpret_cast<__m256i*>(out + i), half);
  }
  _mm_sfence();
#endif
  std::copy(values + i, values + count, out + i);
}

VECTORIZED int32_t count_other(const int32_t* values, int32_t count, int32_t value) {
  return count_other_plain(values, count, value);
}

template <typename T>
constexpr DecodeLoops<T> kDecode{look_up<T>, from_plain<uint32_t, T>, from_plain<uint64_t, T>};

std::vector<Loops> find_usable() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2")) return {scalar_loops()};
  const char* name = "AVX2";
#else
  const char* name = "vector";
#endif
  return {
      {name, kDecode<uint16_t>, kDecode<int32_t>, widen, send<int32_t>, send<int64_t>, count_other},
      scalar_loops()};
}

}  // namespace
}  // namespace tokenlane::vectorized

const std::vector<tokenlane::Loops>& tokenlane::usable_loops() {
  // Never destroyed, since threads may outlive main().
  static const auto& loops = *new std::vector(vectorized::find_usable());
  return loops;
}
