#include "formats/parquet/token_decoder.h"

#include <parquet/types.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "formats/parquet/arrow_values.h"

namespace tokenlane {
namespace {

// It never leaves early, so that the compiler vectorises it.
template <typename T>
bool counts_from_zero(const T* values, int32_t count) {
  int32_t differences = 0;
  for (int32_t i = 0; i < count; ++i) differences |= values[i] ^ i;
  return differences == 0;
}

}  // namespace

void KeptDictionary::keep(const Page& page, const Leaf& leaf, BufferPool& pool) {
  const int64_t least_bits = leaf.physical_type == parquet::Type::FIXED_LEN_BYTE_ARRAY ? 16 : 32;
  const int64_t bits = leaf.physical_type == parquet::Type::BOOLEAN ? 1 : least_bits;
  const bool plain = page.header.encoding == parquet::Encoding::PLAIN ||
                     page.header.encoding == parquet::Encoding::PLAIN_DICTIONARY;
  if (page_) throw Malformed("it is a second dictionary");
  if (!plain || page.header.values * bits > std::ssize(page.values) * 8) {
    throw Malformed("its dictionary is cut short, or not plain");
  }
  bytes_ = pool.take(std::ssize(page.values));
  std::ranges::copy(page.values, bytes_.data());
  page_ = {.header = page.header, .values = bytes_.bytes()};
  page_->header.encoding = parquet::Encoding::PLAIN;
}

template <typename T>
void TokenDecoder<T>::set_dictionary(const Page& page) {
  dictionary_.keep(page, leaf_, pool_);
  const int64_t size = page.header.values;
  table_ = pool_.take(size * int64_t{sizeof(T)});
  try {
    decode(*dictionary_.get(), size, Range{0, size}, table_.data<T>());
    decoded_ = {table_.data<T>(), static_cast<uint32_t>(size),
                counts_from_zero(table_.data<T>(), page.header.values)};
  } catch (const BadValue&) {
    decoded_ = {};  // It is a fault only where a row uses it.
  }
}

template <typename T>
void TokenDecoder<T>::decode(const Page& page, int64_t count, std::span<const Range> wanted,
                             T* out) const {
  const Range all{wanted.front().begin, wanted.back().end};
  const auto is_plain = [&](Range range) {
    return decode_plain(page.values, range, out + (range.begin - all.begin));
  };
  switch (page.header.encoding) {
    case parquet::Encoding::PLAIN:
      if (std::ranges::all_of(wanted, is_plain)) return;
      break;
    case parquet::Encoding::PLAIN_DICTIONARY:
    case parquet::Encoding::RLE_DICTIONARY:
      if (decoded_.look_up(page.values, wanted, loops_, out)) return;
      break;
    default:
      break;
  }
  decode_with_arrow(leaf_, dictionary_.get(), page, count, all, [&](int64_t at, Int128 value) {
    if (value < least_ || value > std::numeric_limits<T>::max()) throw BadValue(at, value);
    out[at - all.begin] = static_cast<T>(value);
  });
}

template <typename T>
bool TokenDecoder<T>::decode_plain(Bytes values, Range wanted, T* out) const {
  const auto convert = [&](auto loop, int64_t size) {
    return wanted.end * size <= std::ssize(values) &&
           loop(values.data() + (wanted.begin * size), wanted.size(), out);
  };
  const auto copy = [](const uint8_t* floats, int64_t count, T* to) {
    std::memcpy(to, floats, count * sizeof(T));
    return true;
  };
  const bool are_kept = leaf_.is_float == Leaf::kKeptAsFloat && leaf_.bits == 8 * sizeof(T);
  return (leaf_.physical_type == parquet::Type::FLOAT && are_kept && convert(copy, 4)) ||
         (leaf_.physical_type == parquet::Type::INT32 &&
          convert(loops_.writing<T>().from_int32, 4)) ||
         (leaf_.physical_type == parquet::Type::INT64 &&
          convert(loops_.writing<T>().from_int64, 8));
}

template class TokenDecoder<uint16_t>;
template class TokenDecoder<int32_t>;

}  // namespace tokenlane
