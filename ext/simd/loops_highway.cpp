// Highway includes this file once for each target, and the CPU's features choose at run time.
#ifdef TOKENLANE_HIGHWAY

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "simd/loops.h"
#include "support/byte_reader.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/loops_highway.cpp"
// Each target here would add compile time and no speed.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_AVX3_DL)
// clang-format off
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle)
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tokenlane::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR
Loops loops_for_target() { return scalar_loops(); }
#else

namespace hn = hwy::HWY_NAMESPACE;

// A group of eight packed values is unpacked as one vector, or as two halves.
constexpr size_t kLanes = !HWY_HAVE_SCALABLE && HWY_MAX_BYTES >= 32 ? 8 : 4;
using Words = hn::CappedTag<uint32_t, kLanes>;

// A value of this many bits lies within four bytes, at whichever bit it starts.
constexpr int kWidestUnpacked = 25;

// Where each value of a group lies. A half is loaded as 16 bytes, from the byte that it starts in.
struct GroupLayout {
  std::array<uint8_t, 32> bytes;
  std::array<uint32_t, 8> shifts;
};

constexpr std::array<GroupLayout, kWidestUnpacked + 1> kLayouts = [] {
  std::array<GroupLayout, kWidestUnpacked + 1> layouts{};
  for (size_t width = 0; width < layouts.size(); ++width) {
    for (size_t value = 0; value < 8; ++value) {
      const size_t bit = (value * width) - (value < 4 ? 0 : width / 2 * 8);
      layouts[width].shifts[value] = bit % 8;
      for (size_t i = 0; i < 4; ++i) {
        layouts[width].bytes[(4 * value) + i] = static_cast<uint8_t>((bit / 8) + i);
      }
    }
  }
  return layouts;
}();

template <class D>
HWY_INLINE hn::Vec<D> load_halves(D bytes, const uint8_t* group, int width, size_t first) {
  if constexpr (hn::MaxLanes(D()) == 32) {
    const hn::Half<D> half;
    return hn::Combine(bytes, hn::LoadU(half, group + (width / 2)), hn::LoadU(half, group));
  } else {
    return hn::LoadU(bytes, first == 0 ? group : group + (width / 2));
  }
}

// Keeps the low bits of each lane.
template <typename T, class D>
HWY_INLINE void store_as(D /*tag*/, hn::Vec<D> values, T* out) {
  using Unsigned = hwy::MakeUnsigned<T>;
  const hn::Rebind<Unsigned, D> target;
  if constexpr (sizeof(T) == sizeof(hn::TFromD<D>)) {
    hn::StoreU(values, target, reinterpret_cast<Unsigned*>(out));
  } else {
    hn::StoreU(hn::TruncateTo(target, values), target, reinterpret_cast<Unsigned*>(out));
  }
}

// Returns the largest of the `8 * groups` values.
template <typename Index>
HWY_INLINE uint32_t unpack(const uint8_t* packed, int width, int64_t groups, Index* out) {
  const Words words;
  const hn::Repartition<uint8_t, Words> bytes;
  const GroupLayout layout = kLayouts[width];
  const auto mask = hn::Set(words, (1U << width) - 1);
  auto highest = hn::Zero(words);
  for (int64_t group = 0; group < groups; ++group, packed += width, out += 8) {
    for (size_t first = 0; first < 8; first += kLanes) {
      const auto spread = hn::TableLookupBytes(load_halves(bytes, packed, width, first),
                                               hn::LoadU(bytes, &layout.bytes[4 * first]));
      const auto values = hn::And(
          hn::Shr(hn::BitCast(words, spread), hn::LoadU(words, &layout.shifts[first])), mask);
      highest = hn::Max(highest, values);
      store_as(words, values, out + first);
    }
  }
  return hn::GetLane(hn::MaxOfLanes(words, highest));
}

// Of `8 * groups` values that are stored in 16 bits each.
HWY_INLINE uint16_t largest_of(const uint8_t* values, int64_t groups) {
  const hn::Full128<uint16_t> halves;
  const hn::Full128<uint8_t> bytes;
  auto highest = hn::Zero(halves);
  for (int64_t group = 0; group < groups; ++group) {
    highest = hn::Max(highest, hn::BitCast(halves, hn::LoadU(bytes, values + (16 * group))));
  }
  return hn::GetLane(hn::MaxOfLanes(halves, highest));
}

// Loads each entry straight into its lane: a gather takes twice as long on AMD's cores.
template <typename Index, typename T>
HWY_INLINE void translate(const uint8_t* indices, int64_t groups, const T* dictionary, T* out) {
  using Vector [[gnu::vector_size(16)]] = T;
  constexpr size_t kEntries = sizeof(Vector) / sizeof(T);
  for (const T* const end = out + (8 * groups); out < end; out += kEntries) {
    Vector entries{};
    HWY_UNROLL(4)
    for (size_t i = 0; i < kEntries; i += 2, indices += 2 * sizeof(Index)) {
      const auto both = load_unaligned<hwy::MakeWide<Index> >(indices);
      entries[i] = dictionary[static_cast<Index>(both)];
      entries[i + 1] = dictionary[both >> (8 * sizeof(Index))];
    }
    std::memcpy(out, &entries, sizeof(entries));
  }
}

template <typename Index, typename T>
bool look_up_as(const uint8_t* packed, int width, int64_t groups, const T* dictionary,
                uint32_t size, T* out) {
  constexpr int64_t kGroupsAtOnce = 64;
  alignas(64) std::array<Index, 8 * kGroupsAtOnce> unpacked;
  for (int64_t first = 0; first < groups; first += kGroupsAtOnce) {
    const int64_t count = std::min(kGroupsAtOnce, groups - first);
    const uint8_t* indices = packed + (first * width);
    if (width == 16) {
      if (largest_of(indices, count) >= size) return false;
    } else {
      if (unpack(indices, width, count, unpacked.data()) >= size) return false;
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

template <typename Stored, typename T>
bool from_plain(const uint8_t* values, int64_t count, T* out) {
  const hn::ScalableTag<Stored> stored;
  const hn::Repartition<uint8_t, decltype(stored)> bytes;
  const auto lanes = static_cast<int64_t>(hn::Lanes(stored));
  auto bits = hn::Zero(stored);
  for (; count >= lanes; count -= lanes, values += lanes * sizeof(Stored), out += lanes) {
    const auto loaded = hn::BitCast(stored, hn::LoadU(bytes, values));
    bits = hn::Or(bits, loaded);
    store_as(stored, loaded, out);
  }
  const auto excess = hn::AndNot(hn::Set(stored, std::numeric_limits<T>::max()), bits);
  const DecodeLoops<T>& scalar = scalar_loops().writing<T>();
  return hn::AllTrue(stored, hn::Eq(excess, hn::Zero(stored))) &&
         (sizeof(Stored) == 4 ? scalar.from_int32 : scalar.from_int64)(values, count, out);
}

void widen(const uint16_t* values, int64_t count, int32_t* out) {
  const hn::ScalableTag<int32_t> wide;
  const hn::Rebind<uint16_t, decltype(wide)> narrow;
  const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
  if (count < lanes) {
    std::copy_n(values, count, out);
    return;
  }
  // The first and the last vector overlap the others, none of which then straddles a cache line.
  hn::StoreU(hn::PromoteTo(wide, hn::LoadU(narrow, values)), wide, out);
  const int64_t last = count - lanes;
  const auto askew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(out) / sizeof(*out)) % lanes;
  for (int64_t i = lanes - askew; i < last; i += lanes) {
    hn::StoreU(hn::PromoteTo(wide, hn::LoadU(narrow, values + i)), wide, out + i);
  }
  hn::StoreU(hn::PromoteTo(wide, hn::LoadU(narrow, values + last)), wide, out + last);
}

template <typename T>
constexpr DecodeLoops<T> kDecode{look_up<T>, from_plain<uint32_t, T>, from_plain<uint64_t, T>};

Loops loops_for_target() {
  return {hwy::TargetName(HWY_TARGET), kDecode<uint16_t>, kDecode<int32_t>, widen};
}
#endif

void add_loops(std::vector<Loops>* loops) { loops->push_back(loops_for_target()); }

}  // namespace
}  // namespace tokenlane::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tokenlane {

HWY_EXPORT(add_loops);

const std::vector<Loops>& usable_loops() {
  // Never destroyed, since threads may outlive main().
  static const auto& loops = *[] {
    auto* found = new std::vector<Loops>();
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::ChosenTarget choice;
      choice.Update(target);
      HWY_DISPATCH_TABLE(add_loops)[choice.GetIndex()](found);
    }
    found->push_back(scalar_loops());
    return found;
  }();
  return loops;
}

}  // namespace tokenlane
#endif
#endif
