#include "formats/ipc/column_indexer.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>
#include <bit>

#include "support/byte_reader.h"

namespace tokenlane {
namespace {

constexpr size_t kNotesABatch = sizeof(ListBatch) / sizeof(Note);
using BatchNotes = std::array<Note, kNotesABatch>;

// With what the type says of such lists.
ListBatch blank_batch(const arrow::DataType& list) {
  if (list.id() == arrow::Type::FIXED_SIZE_LIST) {
    return {.list_size = static_cast<const arrow::FixedSizeListType&>(list).list_size()};
  }
  return {.offset_bytes = static_cast<int16_t>(list.id() == arrow::Type::LARGE_LIST ? 8 : 4)};
}

}  // namespace

int64_t count_batches(const Column& column) {
  return static_cast<int64_t>(column.notes.size() / kNotesABatch);
}

ListBatch batch_at(const Column& column, int64_t number) {
  return load_unaligned<ListBatch>(
      reinterpret_cast<const uint8_t*>(&column.notes[number * kNotesABatch]));
}

ColumnIndexer::ColumnIndexer(const FileInfo& file, const Fields& fields, const WantedColumn& wanted)
    : file_(file), counter_(file) {
  const size_t number = fields.columns.find(wanted.name, wanted.role);
  const auto& [name, type] = fields.columns[number];
  const arrow::DataType& within = *type->field(0)->type();
  if (arrow::is_list(within.id())) inner_ = blank_batch(within);
  const arrow::DataType& item = inner_ ? *within.field(0)->type() : within;
  items_have_type_ = item.id() != arrow::Type::NA;
  column_ = {name,
             type->ToString(),
             list_of(items_have_type_ ? item.bit_width() : 8, !arrow::is_signed_integer(item.id())),
             {Chunk{}}};
  if (arrow::is_floating(item.id())) column_.leaf = list_of_floats(item.bit_width());
  if (fields.columns.keeps_floats(number, wanted.role)) column_.leaf.is_float = Leaf::kKeptAsFloat;
  column_.leaf.max_repetition = inner_ ? 2 : 1;
  column_.leaf.role = wanted.role;
  path_ = fields.paths[number];
  blank_ = blank_batch(*type);
}

void ColumnIndexer::add(Store& store, const BatchMetadata& metadata, Workspace& workspace) {
  if (metadata.rows == 0) return;
  if (metadata.rows > kMaxRowGroupRows) throw too_large_for_a_row_group(file_);
  for (const FieldPosition& level : path_) {
    if (metadata.nodes[level.node].length != metadata.rows)
      throw Malformed("a record batch and its column differ in their counts of rows");
  }
  // The buffers are the rows' validity, any offsets, the items' validity and the items.
  const FieldPosition& field = path_.back();
  auto buffer = metadata.buffers.begin() + static_cast<int64_t>(field.first_buffer(metadata));
  ListBatch batch = blank_;
  batch.codec = static_cast<int16_t>(metadata.codec);
  if (metadata.nodes[field.node].nulls != 0) batch.validity = *buffer;
  if (batch.offset_bytes > 0) batch.offsets = *++buffer;
  items_node_ = field.node + (inner_ ? 2 : 1);
  if (inner_) {  // Its validity and any offsets come before the items'.
    ListBatch lists = *inner_;
    lists.codec = batch.codec;
    if (metadata.nodes[field.node + 1].nulls != 0) lists.validity = buffer[1];
    buffer += lists.offset_bytes > 0 ? 2 : 1;
    if (lists.offset_bytes > 0) lists.offsets = *buffer;
    const int64_t width = check_width(BatchReader(store, file_, lists, workspace),
                                      metadata.nodes[field.node + 1].length);
    const int64_t size = batch.offset_bytes > 0 ? width : batch.list_size * width;
    if (size > kMaxSliceTokens) throw too_large_for_a_row_group(file_);
    batch.list_size = static_cast<int32_t>(size);
  }
  if (items_have_type_) {
    items_validity_ = buffer[1];
    batch.values = buffer[2];
  }
  const SeekPoint first = counter_.reached();
  batch.rows = {first.rows, first.rows + metadata.rows};

  const BatchReader reader(store, file_, batch, workspace);
  count_rows(reader, metadata, batch);
  batch.tokens = {first.tokens, counter_.reached().tokens};
  std::ranges::copy(std::bit_cast<BatchNotes>(batch), std::back_inserter(column_.notes));

  Chunk& chunk = column_.chunks.front();
  chunk.stored_bytes += batch.offsets.size() + batch.values.size();
  if (batch.codec == 0) return;
  chunk.codec = batch.codec;
  chunk.decompressed_bytes =
      std::max(chunk.decompressed_bytes,
               std::min(batch.values.size(), kMaxPageBytes) + reader.size_of(batch.values));
}

int64_t ColumnIndexer::check_width(const BatchReader& lists, int64_t count) {
  int64_t next = 0;
  lists.scan_rows({0, count}, [&](std::span<const Range> some) {
    for (const Range items : some) {
      if (width_ == 0) width_ = std::min(items.size(), kMaxSliceTokens);
      if (items.empty() || items.begin != next || items.size() != width_) {
        throw uneven_lists(text(file_.path, ": column \"", column_.name, '"'));
      }
      next = items.end;
    }
  });
  return width_;
}

void ColumnIndexer::count_rows(const BatchReader& reader, const BatchMetadata& metadata,
                               ListBatch& batch) {
  const int64_t value_bytes = reader.size_of(batch.values);
  const int64_t stored_items =
      std::min(metadata.nodes[items_node_].length,
               column_.leaf.bits == 1 ? 8 * value_bytes : value_bytes / width_of(column_.leaf));
  Range items_so_far;
  bool has_gaps = false;
  counter_.mark();
  reader.scan_rows({0, metadata.rows}, [&](std::span<const Range> rows) {
    std::vector<int64_t> lengths;
    lengths.reserve(rows.size());
    for (const Range& items : rows) {
      lengths.push_back(items.size());
      if (items.empty()) continue;
      if (items_have_type_ && items.end > stored_items)
        throw Malformed("a list runs past the end of its values");
      if (items_so_far.empty()) items_so_far = {items.begin, items.begin};
      has_gaps = has_gaps || items.begin != items_so_far.end;
      items_so_far.end = items.end;
    }
    refuse_hidden_nulls(reader, metadata, counter_.reached().rows - batch.rows.begin, rows);
    counter_.add(lengths);
  });
  batch.first_item = has_gaps ? -1 : items_so_far.begin;
}

void ColumnIndexer::refuse_hidden_nulls(const BatchReader& reader, const BatchMetadata& metadata,
                                        int64_t first_row, std::span<const Range> rows) const {
  const auto refuse = [&](int64_t row, const auto&... words) {
    return DataError(text(file_.path, ": column \"", column_.name, "\", row ",
                          counter_.reached().rows + row, " of the file", words...));
  };
  for (const FieldPosition& outer : std::span(path_).first(path_.size() - 1)) {
    if (metadata.nodes[outer.node].nulls == 0) continue;
    std::vector<uint8_t> valid(rows.size());
    reader.read_bits(metadata.buffers[outer.first_buffer(metadata)], first_row, valid);
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      if (valid[row] == 0 && !rows[row].empty()) {
        throw refuse(
            row, ": its struct is null, yet it has tokens. Flatten the table and save it again.");
      }
    }
  }
  if (items_have_type_ && metadata.nodes[items_node_].nulls == 0) return;
  const auto first = std::ranges::find_if_not(rows, &Range::empty);
  if (first == rows.end()) return;
  if (!items_have_type_) throw refuse(first - rows.begin(), ", position 0: ", kNullItem);
  int64_t end = 0;
  for (const Range& items : rows) end = items.empty() ? end : items.end;
  std::vector<uint8_t> valid(end - first->begin);
  reader.read_bits(items_validity_, first->begin, valid);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t item = rows[row].begin; item < rows[row].end; ++item) {
      if (valid[item - first->begin] == 0)
        throw refuse(row, ", position ", item - rows[row].begin, ": ", kNullItem);
    }
  }
}

Column ColumnIndexer::finish() && {
  std::move(counter_).finish(column_);
  column_.notes.shrink_to_fit();
  return std::move(column_);
}

}  // namespace tokenlane
