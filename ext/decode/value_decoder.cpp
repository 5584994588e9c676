#include "decode/value_decoder.h"

#include <parquet/types.h>

#include <algorithm>
#include <limits>

#include "decode/arrow_values.h"
#include "format/runs.h"

namespace tokenlane {
namespace {

// Neither loop leaves early, so that the compiler vectorises both.
template <typename T>
bool counts_from_zero(const T* values, int32_t count) {
  int32_t differences = 0;
  for (int32_t i = 0; i < count; ++i) differences |= values[i] ^ i;
  return differences == 0;
}

// Returns the largest.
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

}  // namespace

void KeptDictionary::keep(const Page& page, const Leaf& leaf, BufferPool& pool) {
  const int64_t bits = leaf.physical_type == parquet::Type::BOOLEAN ? 1 : 32;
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
void ValueDecoder<T>::set_dictionary(const Page& page) {
  dictionary_.keep(page, leaf_, pool_);
  const int64_t size = page.header.values;
  table_ = pool_.take(size * int64_t{sizeof(T)});
  try {
    decode(*dictionary_.get(), size, {0, size}, table_.data<T>());
    table_size_ = static_cast<uint32_t>(size);
    indices_are_values_ = counts_from_zero(table_.data<T>(), page.header.values);
  } catch (const BadValue&) {
    table_size_ = 0;  // It is a fault only where a row uses it.
  }
}

template <typename T>
void ValueDecoder<T>::decode(const Page& page, int64_t count, Range wanted, T* out) const {
  if (wanted.empty()) return;
  switch (page.header.encoding) {
    case parquet::Encoding::PLAIN:
      if (decode_plain(page.values, wanted, out)) return;
      break;
    case parquet::Encoding::PLAIN_DICTIONARY:
    case parquet::Encoding::RLE_DICTIONARY:
      if (decode_indices(page.values, wanted, out)) return;
      break;
    default:
      break;
  }
  decode_with_arrow(leaf_, dictionary_.get(), page, count, wanted, [&](int64_t at, Int128 value) {
    if (value < least_ || value > std::numeric_limits<T>::max()) throw BadValue(at, value);
    out[at - wanted.begin] = static_cast<T>(value);
  });
}

template <typename T>
bool ValueDecoder<T>::decode_plain(Bytes values, Range wanted, T* out) const {
  const auto convert = [&](auto kernel, int64_t size) {
    return wanted.end * size <= std::ssize(values) &&
           kernel(values.data() + (wanted.begin * size), wanted.size(), out);
  };
  return (leaf_.physical_type == parquet::Type::INT32 && convert(kernels_.from_int32, 4)) ||
         (leaf_.physical_type == parquet::Type::INT64 && convert(kernels_.from_int64, 8));
}

template <typename T>
bool ValueDecoder<T>::decode_indices(Bytes values, Range wanted, T* out) const {
  if (table_size_ == 0) return false;
  ByteReader reader(values);
  const int width = reader.byte();
  RunReader runs(reader.rest(), width, wanted.end);
  int64_t first = 0;
  for (Run run = runs.next(); run.count > 0; first += run.count, run = runs.next()) {
    const Range used{std::max<int64_t>(wanted.begin - first, 0), run.count};
    if (used.empty()) continue;
    if (run.packed != nullptr && width > 0) {
      if (!look_up(run.packed, width, used, out)) return false;
    } else {
      if (run.value >= table_size_) return false;
      std::fill_n(out, used.size(), table_.data<T>()[run.value]);
    }
    out += used.size();
  }
  return true;
}

template <typename T>
bool ValueDecoder<T>::look_up(const uint8_t* packed, int width, Range wanted, T* out) const {
  if (indices_are_values_ && width == 16) {
    return copy_16_bit_values(packed + (2 * wanted.begin), wanted.size(), out) < table_size_;
  }
  const T* table = table_.data<T>();
  const auto one_by_one = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const uint32_t index = unpack_one(packed, width, i);
      if (index >= table_size_) return false;
      out[i - wanted.begin] = table[index];
    }
    return true;
  };
  const Range groups{divide_up(wanted.begin, 8), wanted.end / 8};
  if (groups.empty()) return one_by_one(wanted.begin, wanted.end);
  return one_by_one(wanted.begin, 8 * groups.begin) &&
         kernels_.look_up(packed + (groups.begin * width), width, groups.size(), table, table_size_,
                          out + ((8 * groups.begin) - wanted.begin)) &&
         one_by_one(8 * groups.end, wanted.end);
}

template class ValueDecoder<uint16_t>;
template class ValueDecoder<int32_t>;

}  // namespace tokenlane
