#include "table/table_batch.h"

#include <algorithm>
#include <cstring>

namespace tokenlane {
namespace {

// Writes one column of a batch. `Value` is the unsigned integer of its values' size.
template <typename Value>
class ColumnWriter {
 public:
  ColumnWriter(const Shape& shape, void* values, uint8_t* mask)
      : shape_(shape),
        padding_(static_cast<Value>(shape.padding)),
        values_(static_cast<Value*>(values)),
        mask_(mask) {}

  void write(std::span<const TableRow> rows, size_t column) const {
    const int64_t width = shape_.width();
    int64_t to = 0;
    for (const TableRow& row : rows) {
      const Cells& cells = row.lot->columns[column];
      if (shape_.lengths.empty()) {
        write_value(cells, row.number, to);
      } else if (shape_.lengths.size() == 1) {
        write_list(cells, cells.list(0, row.number), to);
      } else {
        write_lists(cells, cells.list(0, row.number), to);
      }
      to += width;
    }
  }

  void pad(int64_t to, int64_t count) const {
    if (padding_ == 0) {
      std::memset(values_ + to, 0, count * sizeof(Value));  // It has the CPU's widest stores.
    } else {
      std::fill_n(values_ + to, count, padding_);
    }
    std::fill_n(mask_ + to, count, 0);
  }

 private:
  // Where `count` things start among `length` positions.
  [[nodiscard]] int64_t indent(int64_t count, int64_t length) const {
    return shape_.keep_last ? length - count : 0;
  }

  void write_value(const Cells& cells, int64_t item, int64_t to) const {
    const bool valid = cells.valid.size() == 0 || cells.valid.data()[item] != 0;
    const Value value = with_held_type(cells.held_bytes, [&]<typename Held>(Held) {
      return static_cast<Value>(cells.values.data<Held>()[item]);
    });
    values_[to] = valid ? value : padding_;
    mask_[to] = valid ? 1 : 0;
  }

  void write_list(const Cells& cells, Range items, int64_t to) const {
    const int64_t length = shape_.lengths.back();
    pad(to + (shape_.keep_last ? 0 : items.size()), length - items.size());
    to += indent(items.size(), length);
    if (cells.valid.size() > 0) {
      for (int64_t item = items.begin; item < items.end; ++item) write_value(cells, item, to++);
      return;
    }
    with_held_type(cells.held_bytes, [&]<typename Held>(Held) {
      const Held* held = cells.values.data<Held>();
      // A lane's next rows follow these, but there are more lanes than the CPU can watch.
      for (const int ahead : {256, 320, 384}) {
        __builtin_prefetch(reinterpret_cast<const uint8_t*>(held + items.begin) + ahead);
      }
      std::transform(held + items.begin, held + items.end, values_ + to,
                     [](Held value) { return static_cast<Value>(value); });
    });
    std::fill_n(mask_ + to, items.size(), 1);
  }

  void write_lists(const Cells& cells, Range lists, int64_t to) const {
    const int64_t outer = shape_.lengths[0];
    const int64_t inner = shape_.lengths[1];
    const int64_t first = indent(lists.size(), outer);
    pad(to + (shape_.keep_last ? 0 : lists.size() * inner), (outer - lists.size()) * inner);
    for (int64_t i = 0; i < lists.size(); ++i) {
      write_list(cells, cells.list(1, lists.begin + i), to + ((first + i) * inner));
    }
  }

  const Shape& shape_;
  Value padding_;
  Value* values_;
  uint8_t* mask_;
};

// The shape with the lengths of these rows' longest lists. None is 0, which few models take.
Shape shrunk_to(std::span<const TableRow> rows, size_t column, Shape shape) {
  std::ranges::fill(shape.lengths, 1);
  const auto make_room = [&](size_t level, Range list) {
    shape.lengths[level] = std::max(shape.lengths[level], static_cast<int32_t>(list.size()));
  };
  for (const TableRow& row : rows) {
    const Cells& cells = row.lot->columns[column];
    if (shape.lengths.empty()) break;
    const Range outer = cells.list(0, row.number);
    make_room(0, outer);
    if (cells.offsets.size() == 1) continue;
    for (int64_t inner = outer.begin; inner < outer.end; ++inner) {
      make_room(1, cells.list(1, inner));
    }
  }
  return shape;
}

void with_writer(const Leaf& leaf, const Shape& shape, uint8_t* values, uint8_t* mask,
                 const auto& work) {
  const int bytes = value_bytes(leaf);
  if (bytes == 1) work(ColumnWriter<uint8_t>(shape, values, mask));
  if (bytes == 2) work(ColumnWriter<uint16_t>(shape, values, mask));
  if (bytes == 4) work(ColumnWriter<uint32_t>(shape, values, mask));
  if (bytes == 8) work(ColumnWriter<uint64_t>(shape, values, mask));
}

// NOLINTNEXTLINE(misc-no-recursion): lists lie at most two deep.
Text text_at(const Cells& cells, size_t level, int64_t number) {
  if (level == cells.offsets.size()) {
    if (cells.valid.size() > 0 && cells.valid.data()[number] == 0) return {};
    return {cells.texts[cells.values.data<int32_t>()[number]]};
  }
  std::vector<Text> items;
  const Range list = cells.list(level, number);
  for (int64_t i = list.begin; i < list.end; ++i) items.push_back(text_at(cells, level + 1, i));
  return {std::move(items)};
}

class BatchBuilder {
 public:
  BatchBuilder(TableBatch& batch, std::span<const TableRow> rows, BufferPool& pool)
      : batch_(batch), rows_(rows), pool_(pool) {}

  void add(const Leaf& stored, const Shape& full) {
    const size_t number = batch_.columns.size();
    const Shape shape = full.to_longest ? shrunk_to(rows_, number, full) : full;
    PaddedColumn& column = batch_.columns.emplace_back(full.type_for(stored));
    column.shape = {static_cast<size_t>(batch_.rows)};
    column.shape.insert(column.shape.end(), shape.lengths.begin(), shape.lengths.end());
    // Buffers are of the full size in any case, so that the pool can use them again.
    const int64_t values = batch_.rows * full.width();
    column.mask = take(values);
    if (is_text(stored)) {
      write_texts(column, number);
    } else {
      column.values = take(values * value_bytes(column.leaf));
      write_numbers(column, number, shape);
    }
    if (batch_.real_rows == 0) {
      column.mask_if_real = take(values);
      std::copy_n(column.mask->data(), batch_.rows * shape.width(), column.mask_if_real->data());
    }
    std::fill(column.mask->data() + (batch_.real_rows * shape.width()),
              column.mask->data() + (batch_.rows * shape.width()), 0);
  }

  void add_row_mask() {
    batch_.row_mask = take(batch_.rows);
    std::ranges::fill(batch_.row_mask->bytes(), 0);
    std::fill_n(batch_.row_mask->data(), batch_.real_rows, 1);
  }

 private:
  std::shared_ptr<Buffer> take(int64_t bytes) {
    return std::make_shared<Buffer>(pool_.take(bytes));
  }

  void write_texts(PaddedColumn& column, size_t number) const {
    for (const TableRow& row : rows_) {
      column.texts.push_back(text_at(row.lot->columns[number], 0, row.number));
    }
    column.texts.resize(batch_.rows);
    std::ranges::transform(column.texts, column.mask->data(), [](const Text& it) {
      return !std::holds_alternative<std::monostate>(it.value);
    });
  }

  void write_numbers(const PaddedColumn& column, size_t number, const Shape& shape) {
    const int64_t width = shape.width();
    const std::optional<Conversion>& conversion = shape.conversion;
    with_writer(column.leaf, shape, column.values->data(), column.mask->data(), [&](auto writer) {
      const int64_t written = conversion ? 0 : std::ssize(rows_);
      writer.write(rows_.first(written), number);
      writer.pad(written * width, (batch_.rows - written) * width);
    });
    if (conversion) convert(column, number, shape, *conversion);
  }

  // The rows of one file at a time, since sources may store a column in different types.
  void convert(const PaddedColumn& column, size_t number, const Shape& shape,
               const Conversion& conversion) {
    const int64_t width = shape.width();
    const Buffer values = pool_.take(batch_.rows * width * int64_t{sizeof(int64_t)});
    for (auto first = rows_.begin(), end = first; first != rows_.end(); first = end) {
      const IndexedFile& file = *first->lot->file;
      const Column& stored = file.columns[number];
      end = std::find_if(first, rows_.end(),
                         [&](const TableRow& it) { return it.lot->file != &file; });
      const int64_t at = (first - rows_.begin()) * width;
      const std::span<uint8_t> mask = column.mask->bytes().subspan(at, (end - first) * width);
      with_writer(stored.leaf, shape, values.data(), mask.data(),
                  [&](auto writer) { writer.write({first, end}, number); });
      conversion.apply(stored.leaf, values.data(), mask,
                       column.values->data() + (at * value_bytes(column.leaf)), [&] {
                         return text(file.info.path, ", step ", batch_.step, ": column \"",
                                     stored.name, '"');
                       });
    }
  }

  TableBatch& batch_;
  std::span<const TableRow> rows_;
  BufferPool& pool_;
};

}  // namespace

void TableBatch::write(const Table& table, const std::vector<Shape>& shapes,
                       std::span<const TableRow> given, BufferPool& pool) {
  BatchBuilder builder(*this, given, pool);
  for (size_t i = 0; i < shapes.size(); ++i) builder.add(table.columns()[i].leaf, shapes[i]);
  builder.add_row_mask();
}

int64_t table_batch_bytes(const Table& table, const std::vector<Shape>& shapes, int64_t rows) {
  int64_t bytes = rows * int64_t{sizeof(int64_t)};
  for (size_t i = 0; i < shapes.size(); ++i) {
    const int64_t values = rows * shapes[i].width();
    const Leaf leaf = shapes[i].type_for(table.columns()[i].leaf);
    bytes +=
        BufferPool::capacity_for(values * value_bytes(leaf)) + BufferPool::capacity_for(values);
    if (is_text(leaf)) bytes += scale(table.decompressed_bytes(), rows, table.starts()->back());
  }
  return bytes;
}

void check_shapes(const Table& table, const std::vector<Shape>& shapes) {
  const auto suits = [](const Column& column, const Shape& shape) {
    const Leaf& leaf = column.leaf;
    return leaf.max_repetition <= 2 && !(is_text(leaf) && shape.conversion) &&
           std::ssize(shape.lengths) == (is_text(leaf) ? 0 : leaf.max_repetition);
  };
  if (!std::ranges::equal(table.columns(), shapes, suits)) {
    throw ConfigError("the shapes do not suit the table's columns.");
  }
}

}  // namespace tokenlane
