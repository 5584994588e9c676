#include "formats/parquet/dictionary.h"

#include <algorithm>

#include "formats/parquet/rle.h"

namespace tokenlane {
namespace {

// Returns the largest. It never leaves early, so that the compiler vectorises it.
template <typename T>
uint16_t copy_16_bit_values(const uint8_t* values, int64_t count, T* out) {
  uint16_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto value = load_unaligned<uint16_t>(values + (2 * i));
    largest = std::max(largest, value);
    out[i] = value;
  }
  return largest;
}

template <typename T>
bool look_up_packed(const Dictionary<T>& dictionary, const uint8_t* packed, int width, Range wanted,
                    const Loops& loops, T* out) {
  if (dictionary.is_identity && width == 16) {
    return copy_16_bit_values(packed + (2 * wanted.begin), wanted.size(), out) < dictionary.size;
  }
  const auto one_by_one = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const uint32_t index = unpack_one(packed, width, i);
      if (index >= dictionary.size) return false;
      out[i - wanted.begin] = dictionary.entries[index];
    }
    return true;
  };
  if constexpr (sizeof(T) <= 4) {
    if (const Range groups{divide_up(wanted.begin, 8), wanted.end / 8}; !groups.empty()) {
      return one_by_one(wanted.begin, 8 * groups.begin) &&
             loops.writing<T>().look_up(packed + (groups.begin * width), width, groups.size(),
                                        dictionary.entries, dictionary.size,
                                        out + ((8 * groups.begin) - wanted.begin)) &&
             one_by_one(8 * groups.end, wanted.end);
    }
  }
  return one_by_one(wanted.begin, wanted.end);
}

}  // namespace

template <typename T>
bool Dictionary<T>::look_up(Bytes page_values, std::span<const Range> wanted, const Loops& loops,
                            T* out) const {
  if (size == 0) return false;
  ByteReader reader(page_values);
  const int width = reader.byte();
  RleReader runs(reader.rest(), width, wanted.back().end);
  RleRun run;
  int64_t first = 0;  // Of the run.
  for (Range left : wanted) {
    while (!left.empty()) {
      while (first + run.count <= left.begin) {
        first += run.count;
        run = runs.next();
      }
      const Range used{left.begin - first, std::min(left.end - first, run.count)};
      T* const to = out + (left.begin - wanted.front().begin);
      if (run.packed != nullptr && width > 0) {
        if (!look_up_packed(*this, run.packed, width, used, loops, to)) return false;
      } else {
        if (run.value >= size) return false;
        std::fill_n(to, used.size(), entries[run.value]);
      }
      left.begin += used.size();
    }
  }
  return true;
}

template struct Dictionary<uint16_t>;
template struct Dictionary<int32_t>;
template struct Dictionary<int64_t>;

}  // namespace tokenlane
