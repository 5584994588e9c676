#include "formats/arrays/stored_values.h"

#include <algorithm>
#include <limits>
#include <type_traits>
#include <utility>

#include "catalog/faults.h"
#include "catalog/floats.h"

namespace tokenlane {
namespace {

// Returns whether each value is from `least` to the largest T.
template <typename Stored, typename T>
bool convert_to(const Stored* stored, int64_t count, int64_t least, T* out) {
  if constexpr (sizeof(Stored) >= 4) {
    const DecodeLoops<T>& loops = best_loops().writing<T>();
    const auto loop = sizeof(Stored) == 4 ? loops.from_int32 : loops.from_int64;
    if (least == 0) return loop(reinterpret_cast<const uint8_t*>(stored), count, out);
  }
  Stored lowest = 0;
  Stored highest = 0;
  for (int64_t i = 0; i < count; ++i) {
    lowest = std::min(lowest, stored[i]);
    highest = std::max(highest, stored[i]);
    out[i] = static_cast<T>(stored[i]);  // NOLINT(bugprone-signed-char-misuse): it is a number.
  }
  return Int128{lowest} >= least && Int128{highest} <= std::numeric_limits<T>::max();
}

template <typename T>
std::optional<Values> convert_as(const Buffer& stored, const Leaf& leaf, int64_t least,
                                 BufferPool& pool) {
  const int64_t count = stored.size() / width_of(leaf);
  Values values{pool.take(count * int64_t{sizeof(T)}), sizeof(T) == 2};
  const bool fit = with_stored_type(leaf, [&]<typename Stored>(Stored) {
    return convert_to(stored.data<const Stored>(), count, least, values.buffer.data<T>());
  });
  return fit ? std::optional(std::move(values)) : std::nullopt;
}

std::optional<Values> convert_floats(const Buffer& stored, const Leaf& leaf, BufferPool& pool) {
  const int64_t count = stored.size() / width_of(leaf);
  const Range allowed = allowed_values(leaf.role);
  Values values{pool.take(count * int64_t{sizeof(int32_t)}), false};
  for (int64_t i = 0; i < count; ++i) {
    const Int128 value = value_at(stored, leaf, i);
    if (value < allowed.begin || value >= allowed.end) return std::nullopt;
    values.buffer.data<int32_t>()[i] = static_cast<int32_t>(value);
  }
  return values;
}

}  // namespace

std::string type_name(const Leaf& leaf) {
  if (leaf.bits == 1) return "bool";
  if (leaf.is_float != 0) return text("float", int{leaf.bits});
  return text(leaf.is_unsigned != 0 ? "uint" : "int", int{leaf.bits});
}

Int128 value_at(const Buffer& stored, const Leaf& leaf, int64_t index) {
  const Int128 value = with_stored_type(
      leaf, [&]<typename Stored>(Stored) { return Int128{stored.data<Stored>()[index]}; });
  return leaf.is_float != 0 ? from_float(static_cast<uint64_t>(value), leaf) : value;
}

std::optional<int64_t> first_outside(const Buffer& stored, const Leaf& leaf, Range indices,
                                     Range allowed) {
  const auto is_outside = [&](Int128 value) {
    return value < allowed.begin || value >= allowed.end;
  };
  if (leaf.is_float != 0) {
    for (int64_t i = indices.begin; i < indices.end; ++i) {
      if (is_outside(value_at(stored, leaf, i))) return i;
    }
    return std::nullopt;
  }
  const int64_t found = with_stored_type(leaf, [&]<typename Stored>(Stored) -> int64_t {
    const Stored* values = stored.data<Stored>();
    return std::find_if(values + indices.begin, values + indices.end, is_outside) - values;
  });
  return found < indices.end ? std::optional(found) : std::nullopt;
}

std::optional<Values> convert(Buffer& stored, const Leaf& leaf, bool try_narrow, BufferPool& pool) {
  if (leaf.is_float == Leaf::kKeptAsFloat && leaf.bits == 32) return Values{std::move(stored)};
  if (leaf.is_float != 0) return convert_floats(stored, leaf, pool);
  if (leaf.bits == 16 && leaf.is_unsigned != 0) return Values{std::move(stored), true};
  if (try_narrow) {
    if (auto narrow = convert_as<uint16_t>(stored, leaf, 0, pool)) return narrow;
  }
  return convert_as<int32_t>(stored, leaf, allowed_values(leaf.role).begin, pool);
}

}  // namespace tokenlane
