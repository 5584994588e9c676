// A page's values as tokens: by the kernels where they apply, else by Arrow.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>

#include "decode/kernels.h"
#include "format/page.h"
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
class ValueDecoder {
 public:
  // Values from `least` (0 or less) up to the largest T are allowed.
  ValueDecoder(Leaf leaf, T least, BufferPool& pool, const Kernels& kernels = best_kernels())
      : leaf_(leaf), least_(least), pool_(pool), kernels_(kernels.writing<T>()) {}

  void set_dictionary(const Page& page);

  // Writes the `wanted` of the page's `count` values. Throws Malformed or BadValue.
  void decode(const Page& page, int64_t count, Range wanted, T* out) const;

 private:
  // These return false where they cannot vouch for the result. Arrow then decodes the page, and so
  // all that is rare, faults included, stays out of the kernels.
  bool decode_plain(Bytes values, Range wanted, T* out) const;
  bool decode_indices(Bytes values, Range wanted, T* out) const;
  bool look_up(const uint8_t* packed, int width, Range wanted, T* out) const;

  Leaf leaf_;
  T least_;
  BufferPool& pool_;
  const DecodeKernels<T>& kernels_;
  KeptDictionary dictionary_;
  Buffer table_;             // The dictionary as T.
  uint32_t table_size_ = 0;  // 0 unless every entry is allowed.
  // The dictionary is 0, 1, 2, ..., as `tokenlane tokenize` writes it.
  bool indices_are_values_ = false;
};

}  // namespace tokenlane
