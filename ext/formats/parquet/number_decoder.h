// A page's values of any of a table's types, as the integers that hold them. A string is held
// as its number among the decoder's texts.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <vector>

#include "formats/parquet/dictionary.h"
#include "formats/parquet/page.h"
#include "support/buffer.h"
#include "support/range.h"

namespace tokenlane {

// The footer promised values that fit the held type, and was wrong.
struct TooWide : std::exception {};
// An INT96 timestamp has more nanoseconds than an int64 holds.
struct TimeOutOfRange : std::exception {};

// Decodes the pages of one chunk, on one thread. `Held` is one of with_held_type()'s. All methods
// throw Malformed or one of those.
template <typename Held>
class NumberDecoder {
 public:
  NumberDecoder(Leaf leaf, BufferPool& pool) : leaf_(leaf), pool_(pool) {}

  void set_dictionary(const Page& page);

  // Writes the `wanted` of the page's `count` values.
  void decode(const Page& page, int64_t count, Range wanted, Held* out);

  std::vector<std::string> texts() && { return std::move(texts_); }

 private:
  void add_texts(const Page& page, int64_t count, Range wanted, Held* out);
  void decode_plain(Bytes values, Range wanted, Held* out) const;
  template <typename Stored>
  void convert(Bytes values, Range wanted, Held* out) const;
  void decode_rare(const Page& page, int64_t count, Range wanted, Held* out) const;

  Leaf leaf_;
  BufferPool& pool_;
  Buffer entries_;
  Dictionary<Held> dictionary_;
  std::vector<std::string> texts_;
};

}  // namespace tokenlane
