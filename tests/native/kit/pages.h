// Pages made by hand.
#pragma once

#include <parquet/types.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "formats/parquet/arrow_values.h"
#include "formats/parquet/token_decoder.h"

namespace tokenlane::kit {

inline BufferPool& pool() {
  static const auto kPool = std::make_shared<BufferPool>(0);
  return *kPool;
}

// A copy with the padding that decoders may read, and no more. Its bits are all set.
inline Buffer padded(Bytes bytes) {
  Buffer buffer = pool().take(std::ssize(bytes));
  std::fill_n(std::ranges::copy(bytes, buffer.data()).out, kBufferPadding, 0xFF);
  return buffer;
}

template <typename T>
Bytes bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(T)};
}

// The values of a page, with its chunk's dictionary if it has one.
struct EncodedValues {
  Leaf leaf{.physical_type = parquet::Type::INT32};
  int32_t encoding = parquet::Encoding::PLAIN;
  int32_t count = 0;
  Buffer bytes;
  int32_t dictionary_size = 0;
  Buffer dictionary;

  [[nodiscard]] Page page() const {
    return {.header = {.encoding = encoding}, .values = bytes.bytes()};
  }
  [[nodiscard]] Page dictionary_page() const {
    return {.header = {.values = dictionary_size}, .values = dictionary.bytes()};
  }
};

// These two give nothing if the page is malformed, or a wanted value is not from 0 to the largest
// T.
template <typename T>
std::optional<std::vector<T>> by_loops(const EncodedValues& values, Range wanted,
                                       const Loops& loops) try {
  TokenDecoder<T> decoder(values.leaf, 0, pool(), loops);
  if (values.dictionary_size > 0) decoder.set_dictionary(values.dictionary_page());
  std::vector<T> out(wanted.size());
  decoder.decode(values.page(), values.count, wanted, out.data());
  return out;
} catch (const Malformed&) {
  return std::nullopt;
} catch (const BadValue&) {
  return std::nullopt;
}

template <typename T>
std::optional<std::vector<T>> by_arrow(const EncodedValues& values, Range wanted) try {
  KeptDictionary dictionary;
  if (values.dictionary_size > 0) dictionary.keep(values.dictionary_page(), values.leaf, pool());
  std::vector<T> out;
  decode_with_arrow(values.leaf, dictionary.get(), values.page(), values.count, wanted,
                    [&](int64_t /*at*/, Int128 value) {
                      out.push_back(static_cast<T>(value));
                      if (value < 0 || value != out.back()) throw Malformed("out of range");
                    });
  return out;
} catch (const Malformed&) {
  return std::nullopt;
}

}  // namespace tokenlane::kit
