#include "kit/arrow_files.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <parquet/column_reader.h>
#include <parquet/column_writer.h>
#include <parquet/file_reader.h>
#include <parquet/file_writer.h>

#include <array>

#include "support/random.h"

namespace tokenlane::kit {
namespace {

using parquet::Repetition;
using parquet::schema::GroupNode;

std::shared_ptr<GroupNode> schema_of(const Layout& layout) {
  parquet::schema::NodeVector columns;
  for (int i = 0; i < layout.columns; ++i) {
    const auto item = parquet::schema::PrimitiveNode::Make(
        "element", Repetition::OPTIONAL,
        layout.int64 ? parquet::Type::INT64 : parquet::Type::INT32);
    columns.push_back(GroupNode::Make(i == 0 ? "input_ids" : "labels", Repetition::OPTIONAL,
                                      {GroupNode::Make("list", Repetition::REPEATED, {item})},
                                      parquet::LogicalType::List()));
  }
  return std::static_pointer_cast<GroupNode>(
      GroupNode::Make("schema", Repetition::REQUIRED, columns));
}

template <typename Physical>
void write_rows(parquet::ColumnWriter& column, std::span<const std::vector<int64_t>> rows) {
  std::vector<int16_t> definition;
  std::vector<int16_t> repetition;
  std::vector<typename Physical::c_type> values;
  for (const auto& row : rows) {
    if (row.empty()) definition.push_back(1);
    for (const int64_t id : row) {
      definition.push_back(id == kNull ? 2 : 3);
      if (id != kNull) values.push_back(id);
    }
    repetition.push_back(0);
    repetition.resize(definition.size(), 1);
  }
  static_cast<parquet::TypedColumnWriter<Physical>&>(column).WriteBatch(
      std::ssize(definition), definition.data(), repetition.data(), values.data());
}

template <typename Physical>
void read_rows(parquet::ColumnReader& column, int64_t left, Rows& rows) {
  auto& reader = static_cast<parquet::TypedColumnReader<Physical>&>(column);
  std::array<int16_t, 512> definition{};
  std::array<int16_t, 512> repetition{};
  std::array<typename Physical::c_type, 512> values{};
  for (int empty_pages = 0; left > 0;) {
    int64_t count = 0;
    const int64_t levels =
        reader.ReadBatch(512, definition.data(), repetition.data(), values.data(), &count);
    // Arrow's reader stops once at each page without values, though its writer makes them.
    if (levels == 0 && ++empty_pages > 100) throw parquet::ParquetException("too few values");
    left -= levels;
    int64_t next = 0;
    for (int64_t i = 0; i < levels; ++i) {
      if (repetition[i] == 0 || rows.empty()) rows.emplace_back();
      if (definition[i] == column.descr()->max_definition_level()) {
        rows.back().push_back(values[next++]);
      }
    }
  }
}

}  // namespace

Rows random_rows(int64_t count, int64_t longest, int64_t vocabulary) {
  Random random{Key(count)};
  Rows rows(count);
  for (auto& row : rows) {
    row.resize(random.below(8) == 0 ? 0 : 1 + random.below(longest));
    for (int64_t& id : row) id = random.below(vocabulary);
  }
  return rows;
}

FileBytes write_with_arrow(const Rows& rows, const Layout& layout) {
  parquet::WriterProperties::Builder properties;
  properties.data_pagesize(layout.page_bytes)->write_batch_size(64);
  properties.dictionary_pagesize_limit(1 << 24);
  if (!layout.dictionary) properties.disable_dictionary();
  if (!layout.page_index) properties.disable_write_page_index();
  if (layout.snappy) properties.compression(parquet::Compression::SNAPPY);
  properties.data_page_version(layout.version_2 ? parquet::ParquetDataPageVersion::V2
                                                : parquet::ParquetDataPageVersion::V1);

  const auto sink = arrow::io::BufferOutputStream::Create().ValueOrDie();
  const auto writer = parquet::ParquetFileWriter::Open(sink, schema_of(layout), properties.build());
  for (std::span left(rows); !left.empty();) {
    const auto some = left.first(std::min(layout.rows_a_group, std::ssize(left)));
    left = left.subspan(some.size());
    parquet::RowGroupWriter& group = *writer->AppendRowGroup();
    for (int i = 0; i < layout.columns; ++i) {
      (layout.int64 ? write_rows<parquet::Int64Type>
                    : write_rows<parquet::Int32Type>)(*group.NextColumn(), some);
    }
  }
  writer->Close();
  const auto bytes = sink->Finish().ValueOrDie();
  return {bytes->data(), bytes->data() + bytes->size()};
}

std::optional<Rows> read_with_arrow(const FileBytes& file) try {
  const auto reader = parquet::ParquetFileReader::Open(std::make_shared<arrow::io::BufferReader>(
      std::make_shared<arrow::Buffer>(file.data(), std::ssize(file))));
  Rows rows;
  for (int group = 0; group < reader->metadata()->num_row_groups(); ++group) {
    if (reader->metadata()->RowGroup(group)->num_rows() == 0) continue;
    const auto column = reader->RowGroup(group)->Column(0);
    const int64_t values = reader->metadata()->RowGroup(group)->ColumnChunk(0)->num_values();
    (column->type() == parquet::Type::INT64 ? read_rows<parquet::Int64Type>
                                            : read_rows<parquet::Int32Type>)(*column, values, rows);
  }
  return rows;
} catch (const parquet::ParquetException&) {
  return std::nullopt;
}

}  // namespace tokenlane::kit
