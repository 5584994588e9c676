// A page's values as tokens: by the loops where they apply, else by Arrow.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>

#include "formats/parquet/dictionary.h"
#include "formats/parquet/page.h"
#include "support/buffer.h"
#include "support/range.h"

namespace tokenlane {

// A well-formed value that is not among those allowed.
struct BadValue : std::runtime_error {
  BadValue(int64_t at, Int128 found) : std::runtime_error("bad value"), index(at), value(found) {}

  int64_t index;  // Among the page's values.
  Int128 value;
};

// A chunk's dictionary page, copied so that it outlives the next page.
class KeptDictionary {
 public:
  // Throws Malformed.
  void keep(const Page& page, const Leaf& leaf, BufferPool& pool);
  [[nodiscard]] const Page* get() const { return page_ ? &*page_ : nullptr; }

 private:
  std::optional<Page> page_;
  Buffer bytes_;
};

// Decodes the pages of one chunk, on one thread. T is uint16_t or int32_t.
template <typename T>
class TokenDecoder {
 public:
  // Values from `least` (0 or less) up to the largest T are allowed.
  TokenDecoder(Leaf leaf, T least, BufferPool& pool, const Loops& loops = best_loops())
      : leaf_(leaf), least_(least), pool_(pool), loops_(loops) {}

  void set_dictionary(const Page& page);

  // Writes the `wanted` of the page's `count` values, each at its distance from the first. Those
  // ranges are in rising order. Throws Malformed or BadValue.
  void decode(const Page& page, int64_t count, std::span<const Range> wanted, T* out) const;
  void decode(const Page& page, int64_t count, Range wanted, T* out) const {
    if (!wanted.empty()) decode(page, count, std::span(&wanted, 1), out);
  }

 private:
  // Returns false where it cannot vouch for the result, as a look-up does. Arrow then decodes the
  // page, and so all that is rare, faults included, stays out of the SIMD loops.
  bool decode_plain(Bytes values, Range wanted, T* out) const;

  Leaf leaf_;
  T least_;
  BufferPool& pool_;
  const Loops& loops_;
  KeptDictionary dictionary_;
  Buffer table_;           // The dictionary as T.
  Dictionary<T> decoded_;  // Empty unless every entry is allowed.
};

}  // namespace tokenlane
