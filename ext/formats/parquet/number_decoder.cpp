#include "formats/parquet/number_decoder.h"

#include <parquet/types.h>

#include <algorithm>
#include <numeric>

#include "catalog/cells.h"
#include "formats/parquet/arrow_values.h"

namespace tokenlane {
namespace {

// Spark's timestamps: the nanoseconds of the day, and then the Julian day.
constexpr int64_t kInt96Bytes = 12;

int64_t nanoseconds_since_1970(const uint8_t* int96) {
  const Int128 days = Int128{load_unaligned<int32_t>(int96 + 8)} - parquet::kJulianToUnixEpochDays;
  const Int128 time = (days * parquet::kNanosecondsPerDay) + load_unaligned<int64_t>(int96);
  if (time != static_cast<int64_t>(time)) throw TimeOutOfRange();
  return static_cast<int64_t>(time);
}

}  // namespace

template <typename Held>
void NumberDecoder<Held>::set_dictionary(const Page& page) {
  const int64_t entries = page.header.values;
  const bool plain = page.header.encoding == parquet::Encoding::PLAIN ||
                     page.header.encoding == parquet::Encoding::PLAIN_DICTIONARY;
  if (!plain || entries * (is_text(leaf_) ? 32 : leaf_.bits) > std::ssize(page.values) * 8) {
    throw Malformed("its dictionary is cut short, or not plain");
  }
  entries_ = pool_.take(entries * int64_t{sizeof(Held)});
  if (is_text(leaf_)) {
    Page as_data = page;
    as_data.header.encoding = parquet::Encoding::PLAIN;
    add_texts(as_data, entries, {0, entries}, entries_.data<Held>());
  } else {
    decode_plain(page.values, {0, entries}, entries_.data<Held>());
  }
  dictionary_ = {entries_.data<Held>(), static_cast<uint32_t>(entries)};
}

template <typename Held>
void NumberDecoder<Held>::decode(const Page& page, int64_t count, Range wanted, Held* out) {
  if (wanted.empty()) return;
  if (is_text(leaf_) && !uses_dictionary(page.header)) {
    add_texts(page, count, wanted, out);
  } else if (page.header.encoding == parquet::Encoding::PLAIN) {
    decode_plain(page.values, wanted, out);
  } else if (uses_dictionary(page.header)) {
    if (!dictionary_.look_up(page.values, {&wanted, 1}, best_loops(), out)) {
      throw Malformed("an index lies outside its dictionary");
    }
  } else {
    decode_rare(page, count, wanted, out);
  }
}

template <typename Held>
void NumberDecoder<Held>::add_texts(const Page& page, int64_t count, Range wanted, Held* out) {
  std::iota(out, out + wanted.size(), static_cast<Held>(texts_.size()));
  decode_texts(page, count, wanted, texts_);
}

template <typename Held>
void NumberDecoder<Held>::decode_plain(Bytes values, Range wanted, Held* out) const {
  switch (leaf_.physical_type) {
    case parquet::Type::BOOLEAN: {
      const Bytes bits = ByteReader(values).take(divide_up(wanted.end, 8));
      for (int64_t i = wanted.begin; i < wanted.end; ++i) *out++ = (bits[i / 8] >> (i % 8)) & 1;
      break;
    }
    case parquet::Type::FIXED_LEN_BYTE_ARRAY:
      convert<uint16_t>(values, wanted, out);
      break;
    case parquet::Type::INT96: {
      const Bytes times = ByteReader(values).take(wanted.end * kInt96Bytes);
      for (int64_t i = wanted.begin; i < wanted.end; ++i) {
        *out++ = static_cast<Held>(nanoseconds_since_1970(&times[i * kInt96Bytes]));
      }
      if (int{sizeof(Held)} < value_bytes(leaf_)) throw TooWide();
      break;
    }
    case parquet::Type::INT32:
    case parquet::Type::FLOAT:
      convert<int32_t>(values, wanted, out);
      break;
    default:
      convert<int64_t>(values, wanted, out);
  }
}

template <typename Held>
template <typename Stored>
void NumberDecoder<Held>::convert(Bytes values, Range wanted, Held* out) const {
  const uint8_t* first =
      ByteReader(values).take(wanted.end * sizeof(Stored)).data() + (wanted.begin * sizeof(Stored));
  Stored lost = 0;
  for (int64_t i = 0; i < wanted.size(); ++i) {
    const auto value = load_unaligned<Stored>(first + (i * sizeof(Stored)));
    out[i] = static_cast<Held>(value);
    lost |= value ^ static_cast<Stored>(static_cast<Held>(value));
  }
  if (lost != 0 && int{sizeof(Held)} < value_bytes(leaf_)) throw TooWide();
}

template <typename Held>
void NumberDecoder<Held>::decode_rare(const Page& page, int64_t count, Range wanted,
                                      Held* out) const {
  // Only the bits matter, and each encoding of floats is also one of integers.
  Leaf integers = leaf_;
  integers.is_unsigned = 0;
  if (leaf_.physical_type == parquet::Type::FLOAT) integers.physical_type = parquet::Type::INT32;
  if (leaf_.physical_type == parquet::Type::DOUBLE) integers.physical_type = parquet::Type::INT64;
  const bool may_lose = int{sizeof(Held)} < value_bytes(leaf_);
  decode_with_arrow(integers, nullptr, page, count, wanted, [&](int64_t at, Int128 value) {
    out[at - wanted.begin] = static_cast<Held>(value);
    if (may_lose && out[at - wanted.begin] != value) throw TooWide();
  });
}

template class NumberDecoder<uint16_t>;
template class NumberDecoder<int32_t>;
template class NumberDecoder<int64_t>;

}  // namespace tokenlane
