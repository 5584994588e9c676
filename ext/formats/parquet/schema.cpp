#include "formats/parquet/schema.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <parquet/arrow/schema.h>
#include <parquet/metadata.h>
#include <parquet/properties.h>

#include <algorithm>

#include "support/errors.h"

namespace tokenlane {
namespace {

using parquet::arrow::SchemaField;

// The lists that lie round a field.
struct Around {
  int lists = 0;
  int16_t outer_definition = 0;  // As Leaf's.
};

// NOLINTNEXTLINE(misc-no-recursion): a footer's depth is checked before it is parsed.
void collect(const SchemaField& field, const std::string& name, Around around,
             const parquet::SchemaDescriptor& descriptor, Schema& schema) {
  const SchemaField* bottom = &field;
  int16_t outer_definition = around.outer_definition;
  while (!bottom->children.empty()) {
    bottom = &bottom->children.front();
    if (outer_definition == 0) outer_definition = bottom->level_info.repeated_ancestor_def_level;
  }
  if (!bottom->is_leaf()) return;
  const parquet::ColumnDescriptor& column = *descriptor.Column(bottom->column_index);
  const arrow::DataType& item = *bottom->field->type();
  std::shared_ptr<arrow::DataType> type = field.field->type();
  for (int i = 0; i < around.lists; ++i) type = arrow::list(type);
  schema.columns.add({name, type}, around.lists > 0);
  schema.stored.push_back(
      {bottom->column_index,
       {.physical_type = column.physical_type(),
        .max_repetition = column.max_repetition_level(),
        .max_definition = column.max_definition_level(),
        .item_definition = bottom->level_info.repeated_ancestor_def_level,
        .is_unsigned = static_cast<uint8_t>(arrow::is_unsigned_integer(item.id())),
        .bits = static_cast<uint8_t>(std::clamp(item.bit_width(), 0, 64)),
        .outer_definition = outer_definition,
        .is_float = static_cast<uint8_t>(arrow::is_floating(item.id()))}});

  const SchemaField* inner = &field;
  for (; arrow::is_list(inner->field->type()->id()); inner = &inner->children.front()) {
    around = {around.lists + 1, outer_definition};
  }
  if (inner->field->type()->id() != arrow::Type::STRUCT) return;
  for (const SchemaField& child : inner->children) {
    collect(child, name + "." + child.field->name(), around, descriptor, schema);
  }
}

}  // namespace

Schema::Schema(const parquet::FileMetaData& footer, std::string path) : columns(std::move(path)) {
  // The Arrow schema that some writers add is left out: the Parquet types say what is stored.
  parquet::arrow::SchemaManifest manifest;
  const arrow::Status status = parquet::arrow::SchemaManifest::Make(
      footer.schema(), nullptr, parquet::default_arrow_reader_properties(), &manifest);
  if (!status.ok()) throw Malformed(status.message());
  for (const SchemaField& field : manifest.schema_fields) {
    collect(field, field.field->name(), {}, *footer.schema(), *this);
  }
}

}  // namespace tokenlane
