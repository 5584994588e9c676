#include "table/value_reader.h"

#include <parquet/types.h>

#include <algorithm>

#include "decode/arrow_values.h"
#include "decode/kernels.h"
#include "format/runs.h"
#include "table/cells.h"

namespace tokenlane {
namespace {

[[noreturn]] void refuse_index() { throw Malformed("an index lies outside its dictionary"); }

}  // namespace

bool uses_dictionary(const PageHeader& header) {
  return header.encoding == parquet::Encoding::PLAIN_DICTIONARY ||
         header.encoding == parquet::Encoding::RLE_DICTIONARY;
}

template <typename Held>
void ValueReader<Held>::set_dictionary(const Page& page) {
  const int64_t entries = page.header.values;
  const bool plain = page.header.encoding == parquet::Encoding::PLAIN ||
                     page.header.encoding == parquet::Encoding::PLAIN_DICTIONARY;
  if (!plain || entries * leaf_.bits > std::ssize(page.values) * 8) {
    throw Malformed("its dictionary is cut short, or not plain");
  }
  dictionary_ = pool_.take(entries * int64_t{sizeof(Held)});
  decode_plain(page.values, {0, entries}, dictionary_.data<Held>());
  entries_ = static_cast<uint32_t>(entries);
}

template <typename Held>
void ValueReader<Held>::decode(const Page& page, int64_t count, Range wanted, Held* out) const {
  if (wanted.empty()) return;
  if (page.header.encoding == parquet::Encoding::PLAIN) {
    decode_plain(page.values, wanted, out);
  } else if (uses_dictionary(page.header)) {
    decode_indices(page.values, wanted, out);
  } else {
    decode_rare(page, count, wanted, out);
  }
}

template <typename Held>
void ValueReader<Held>::decode_plain(Bytes values, Range wanted, Held* out) const {
  switch (leaf_.physical_type) {
    case parquet::Type::BOOLEAN: {
      const Bytes bits = ByteReader(values).take(divide_up(wanted.end, 8));
      for (int64_t i = wanted.begin; i < wanted.end; ++i) *out++ = (bits[i / 8] >> (i % 8)) & 1;
      break;
    }
    case parquet::Type::FIXED_LEN_BYTE_ARRAY:
      convert<uint16_t>(values, wanted, out);
      break;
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
void ValueReader<Held>::convert(Bytes values, Range wanted, Held* out) const {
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
void ValueReader<Held>::decode_indices(Bytes values, Range wanted, Held* out) const {
  if (entries_ == 0) refuse_index();
  ByteReader reader(values);
  const int width = reader.byte();
  RunReader runs(reader.rest(), width, wanted.end);
  int64_t first = 0;
  for (Run run = runs.next(); run.count > 0; first += run.count, run = runs.next()) {
    const Range used{std::max<int64_t>(wanted.begin - first, 0), run.count};
    if (used.empty()) continue;
    if (run.packed != nullptr && width > 0) {
      look_up(run.packed, width, used, out);
    } else {
      if (run.value >= entries_) refuse_index();
      std::fill_n(out, used.size(), dictionary_.data<Held>()[run.value]);
    }
    out += used.size();
  }
}

template <typename Held>
void ValueReader<Held>::look_up(const uint8_t* packed, int width, Range wanted, Held* out) const {
  const Held* dictionary = dictionary_.data<Held>();
  const auto one_by_one = [&](int64_t end) {
    for (; wanted.begin < end; ++wanted.begin) {
      const uint32_t index = unpack_one(packed, width, wanted.begin);
      if (index >= entries_) refuse_index();
      *out++ = dictionary[index];
    }
  };
  if constexpr (sizeof(Held) <= 4) {
    const Range groups{divide_up(wanted.begin, 8), wanted.end / 8};
    if (!groups.empty()) {
      one_by_one(8 * groups.begin);
      if (!best_kernels().writing<Held>().look_up(packed + (groups.begin * width), width,
                                                  groups.size(), dictionary, entries_, out)) {
        refuse_index();
      }
      out += 8 * groups.size();
      wanted.begin = 8 * groups.end;
    }
  }
  one_by_one(wanted.end);
}

template <typename Held>
void ValueReader<Held>::decode_rare(const Page& page, int64_t count, Range wanted,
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

template class ValueReader<uint16_t>;
template class ValueReader<int32_t>;
template class ValueReader<int64_t>;

}  // namespace tokenlane
