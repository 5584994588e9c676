#include "formats/parquet/arrow_values.h"

#include <arrow/buffer.h>
#include <arrow/util/utf8.h>
#include <parquet/column_page.h>
#include <parquet/column_reader.h>
#include <parquet/exception.h>
#include <parquet/schema.h>

#include <array>
#include <concepts>
#include <deque>
#include <memory>

#include "catalog/floats.h"

namespace tokenlane {
namespace {

// Arrow exports no decoder by itself, so the values are shown to a column reader as the only page
// of a flat column that has no levels.
class GivenPages final : public parquet::PageReader {
 public:
  GivenPages(const Page* dictionary, const Page& page, int64_t count) {
    const auto view = [](const Page& of) {
      return std::make_shared<arrow::Buffer>(of.values.data(), std::ssize(of.values));
    };
    const auto encoding = [](const Page& of) {
      if (of.header.encoding < 0 || of.header.encoding >= parquet::Encoding::UNDEFINED) {
        throw Malformed(text("its encoding, number ", of.header.encoding, ", is unknown"));
      }
      return static_cast<parquet::Encoding::type>(of.header.encoding);
    };
    if (dictionary != nullptr) {
      pages_.push_back(std::make_shared<parquet::DictionaryPage>(
          view(*dictionary), dictionary->header.values, encoding(*dictionary)));
    }
    pages_.push_back(std::make_shared<parquet::DataPageV1>(
        view(page), static_cast<int32_t>(count), encoding(page), parquet::Encoding::RLE,
        parquet::Encoding::RLE, std::ssize(page.values)));
  }

  std::shared_ptr<parquet::Page> NextPage() override {
    if (pages_.empty()) return nullptr;
    auto page = std::move(pages_.front());
    pages_.pop_front();
    return page;
  }

  void set_max_page_header_size(uint32_t /*size*/) override {}

 private:
  std::deque<std::shared_ptr<parquet::Page>> pages_;
};

// Floats are passed on as their bits.
uint16_t number(parquet::FixedLenByteArray half) { return load_unaligned<uint16_t>(half.ptr); }
uint32_t number(float value) { return std::bit_cast<uint32_t>(value); }
uint64_t number(double value) { return std::bit_cast<uint64_t>(value); }
auto number(auto value) { return value; }

template <typename Physical>
void for_each_stored(parquet::ColumnReader& column, Range wanted, const auto& on_stored) {
  auto& reader = static_cast<parquet::TypedColumnReader<Physical>&>(column);
  std::array<typename Physical::c_type, 2048> values;
  for (int64_t first = 0; first < wanted.end;) {
    int64_t count = 0;
    reader.ReadBatch(std::min(std::ssize(values), wanted.end - first), nullptr, nullptr,
                     values.data(), &count);
    if (count == 0) throw Malformed("it has fewer values than its levels say");
    for (int64_t i = std::max<int64_t>(wanted.begin - first, 0); i < count; ++i) {
      on_stored(first + i, values[i]);
    }
    first += count;
  }
}

// `Meant` is the type that the stored bits stand for.
template <typename Physical, typename Meant>
void read_values(parquet::ColumnReader& column, Range wanted, const OnValue& on_value) {
  for_each_stored<Physical>(column, wanted, [&](int64_t at, const auto& stored) {
    on_value(at, static_cast<Meant>(number(stored)));
  });
}

parquet::ColumnDescriptor flat_column(parquet::Type::type type, int bytes) {
  return {parquet::schema::PrimitiveNode::Make("item", parquet::Repetition::REQUIRED, type,
                                               parquet::ConvertedType::NONE, bytes),
          0, 0};
}

}  // namespace

void decode_texts(const Page& page, int64_t count, Range wanted,
                  std::vector<std::string>& texts) try {
  const parquet::ColumnDescriptor flat = flat_column(parquet::Type::BYTE_ARRAY, 0);
  const auto reader =
      parquet::ColumnReader::Make(&flat, std::make_unique<GivenPages>(nullptr, page, count));
  arrow::util::InitializeUTF8();
  for_each_stored<parquet::ByteArrayType>(*reader, wanted, [&](int64_t, const auto& bytes) {
    const std::string_view stored(bytes);
    if (!arrow::util::ValidateUTF8(stored)) throw Malformed("it has a string that is not UTF-8");
    texts.emplace_back(stored);
  });
} catch (const parquet::ParquetException& cause) {
  throw Malformed(text("its strings cannot be decoded: ", cause.what()));
}

void decode_with_arrow(const Leaf& leaf, const Page* dictionary, const Page& page, int64_t count,
                       Range wanted, const OnValue& on_value) try {
  const auto type = static_cast<parquet::Type::type>(leaf.physical_type);
  const parquet::ColumnDescriptor flat = flat_column(type, leaf.bits / 8);
  const auto reader =
      parquet::ColumnReader::Make(&flat, std::make_unique<GivenPages>(dictionary, page, count));
  const bool is_unsigned = leaf.is_unsigned != 0;
  const auto on_float = [&](int64_t at, Int128 bits) {
    on_value(at, leaf.role == Role::kTable ? bits : from_float(static_cast<uint64_t>(bits), leaf));
  };
  switch (type) {
    case parquet::Type::INT32:
      (is_unsigned ? read_values<parquet::Int32Type, uint32_t>
                   : read_values<parquet::Int32Type, int32_t>)(*reader, wanted, on_value);
      break;
    case parquet::Type::INT64:
      (is_unsigned ? read_values<parquet::Int64Type, uint64_t>
                   : read_values<parquet::Int64Type, int64_t>)(*reader, wanted, on_value);
      break;
    case parquet::Type::FLOAT:
      read_values<parquet::FloatType, uint32_t>(*reader, wanted, on_float);
      break;
    case parquet::Type::DOUBLE:
      read_values<parquet::DoubleType, uint64_t>(*reader, wanted, on_float);
      break;
    case parquet::Type::BOOLEAN:
      read_values<parquet::BooleanType, bool>(*reader, wanted, on_value);
      break;
    case parquet::Type::FIXED_LEN_BYTE_ARRAY:
      if (leaf.bits != 16) throw Malformed("its values are not numbers");
      read_values<parquet::FLBAType, uint16_t>(*reader, wanted, on_float);
      break;
    default:
      throw Malformed("its values are not integers");
  }
} catch (const parquet::ParquetException& cause) {
  throw Malformed(text("its values cannot be decoded: ", cause.what()));
}

}  // namespace tokenlane
