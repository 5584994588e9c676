#include "formats/ipc/fields.h"

#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>
#include <numeric>

namespace tokenlane {
namespace {

// `path` is unset inside a list, where there are no columns to name.
// NOLINTNEXTLINE(misc-no-recursion): Arrow limits a schema's depth when it verifies the message.
void add_field(Fields& fields, std::shared_ptr<arrow::DataType> type, const std::string& name,
               std::optional<std::vector<FieldPosition>> path) {
  if (type->id() == arrow::Type::EXTENSION)
    type = static_cast<const arrow::ExtensionType&>(*type).storage_type();
  if (path) {
    path->push_back(fields.end);
    fields.columns.add({name, type});
    fields.paths.push_back(*path);
  }
  const arrow::DataTypeLayout layout = type->layout();
  ++fields.end.node;
  fields.end.buffer += std::ranges::count_if(layout.buffers, [](const auto& buffer) {
    return buffer.kind != arrow::DataTypeLayout::ALWAYS_NULL;
  });
  if (layout.variadic_spec) ++fields.end.views;
  if (arrow::is_union(type->id())) ++fields.end.unions;
  if (type->id() != arrow::Type::STRUCT) path.reset();
  for (const auto& child : type->fields())
    add_field(fields, child->type(), name + "." + child->name(), path);
}

}  // namespace

size_t FieldPosition::first_buffer(const BatchMetadata& batch) const {
  const auto counts = std::span(batch.variadic_counts).first(views);
  return buffer + std::reduce(counts.begin(), counts.end()) + (batch.is_version_4 ? unions : 0);
}

Fields::Fields(const arrow::Schema& schema, std::string path) : columns(std::move(path)) {
  for (const auto& field : schema.fields()) {
    add_field(*this, field->type(), field->name(), std::vector<FieldPosition>());
  }
}

void Fields::check(const BatchMetadata& batch) const {
  const auto is_possible = [&](int64_t count) {
    return Range{0, std::ssize(batch.buffers)}.holds(count);
  };
  if (batch.rows < 0 || batch.nodes.size() != end.node ||
      batch.variadic_counts.size() != end.views ||
      !std::ranges::all_of(batch.variadic_counts, is_possible) ||
      end.first_buffer(batch) != batch.buffers.size()) {
    throw Malformed("a record batch does not have the columns of the schema");
  }
}

}  // namespace tokenlane
