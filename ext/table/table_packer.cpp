#include "table/table_packer.h"

#include <algorithm>
#include <cstring>

#include "table/table_portion.h"

namespace tokenlane {
namespace {

// Where a row of the batch lies.
struct Row {
  const Cells* columns;
  int64_t number;
};

// Writes one column of a batch. `Value` is the unsigned integer of its values' size.
template <typename Value>
class ColumnWriter {
 public:
  ColumnWriter(const Shape& shape, const PaddedColumn& column)
      : shape_(shape),
        padding_(static_cast<Value>(shape.padding)),
        values_(column.values->data<Value>()),
        mask_(column.mask->data()) {}

  void write(std::span<const Row> rows, size_t column) const {
    const int64_t width = shape_.width();
    int64_t to = 0;
    for (const Row& row : rows) {
      const Cells& cells = row.columns[column];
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

 private:
  // Where `count` things start among `length` positions.
  [[nodiscard]] int64_t indent(int64_t count, int64_t length) const {
    return shape_.keep_last ? length - count : 0;
  }

  void pad(int64_t to, int64_t count) const {
    if (padding_ == 0) {
      std::memset(values_ + to, 0, count * sizeof(Value));  // It has the CPU's widest stores.
    } else {
      std::fill_n(values_ + to, count, padding_);
    }
    std::fill_n(mask_ + to, count, 0);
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
Shape shrunk_to(std::span<const Row> rows, size_t column, Shape shape) {
  std::ranges::fill(shape.lengths, 1);
  const auto make_room = [&](size_t level, Range list) {
    shape.lengths[level] = std::max(shape.lengths[level], static_cast<int32_t>(list.size()));
  };
  for (const Row& row : rows) {
    const Cells& cells = row.columns[column];
    if (cells.offsets.empty()) break;
    const Range outer = cells.list(0, row.number);
    make_room(0, outer);
    if (cells.offsets.size() == 1) continue;
    for (int64_t inner = outer.begin; inner < outer.end; ++inner) {
      make_room(1, cells.list(1, inner));
    }
  }
  return shape;
}

void write_column(std::span<const Row> rows, size_t number, const Shape& shape,
                  const PaddedColumn& column) {
  switch (value_bytes(column.leaf)) {
    case 1:
      ColumnWriter<uint8_t>(shape, column).write(rows, number);
      break;
    case 2:
      ColumnWriter<uint16_t>(shape, column).write(rows, number);
      break;
    case 4:
      ColumnWriter<uint32_t>(shape, column).write(rows, number);
      break;
    default:
      ColumnWriter<uint64_t>(shape, column).write(rows, number);
  }
}

}  // namespace

TablePacker::TablePacker(std::shared_ptr<const Table> table, std::vector<Shape> shapes,
                         bool keep_chunks)
    : table_(std::move(table)),
      shapes_(std::move(shapes)),
      kept_(keep_chunks ? std::make_unique<ChunkCache>(std::numeric_limits<int64_t>::max())
                        : nullptr) {
  const auto suits = [](const Column& column, const Shape& shape) {
    return std::ssize(shape.lengths) == column.leaf.max_repetition && shape.lengths.size() <= 2;
  };
  if (!std::ranges::equal(table_->columns(), shapes_, suits)) {
    throw ConfigError("the shapes do not suit the table's columns.");
  }
}

int64_t TablePacker::lot_bytes(int32_t /*source*/, int64_t block, int64_t units) const {
  return table_lot_bytes(*table_, shapes_, block, units);
}

int64_t TablePacker::batch_bytes(int64_t rows, int64_t /*length*/) const {
  int64_t bytes = rows * int64_t{sizeof(int64_t)};
  for (size_t i = 0; i < shapes_.size(); ++i) {
    const int64_t values = rows * shapes_[i].width();
    bytes += BufferPool::capacity_for(values * value_bytes(table_->columns()[i].leaf)) +
             BufferPool::capacity_for(values);
  }
  return bytes;
}

Overheads TablePacker::overheads(int64_t /*rows*/, int64_t /*length*/) const {
  return {.loading_bytes = table_->scratch_bytes(),
          .kept_bytes = kept_ ? table_->decompressed_bytes() : 0};
}

int TablePacker::requests_in_flight() const { return table_->store().requests_in_flight(); }

std::unique_ptr<Fetched> TablePacker::fetch(Portion& portion, Workspace& workspace) const {
  return fetch_table_portion(*table_, kept_.get(), shapes_, portion, workspace);
}

std::shared_ptr<Batch> TablePacker::pack(const BatchPlan& plan, Workspace& workspace) const {
  auto batch = std::make_shared<TableBatch>();
  batch->step = plan.step;
  std::vector<Row> rows(plan.spans.size());
  std::ranges::transform(plan.spans, rows.begin(), [](const Span& span) {
    const auto& lot = static_cast<const TableLot&>(*span.contents);
    return Row{lot.columns.data(), lot.row_at(span.line.begin)};
  });
  batch->sequences.resize(plan.rows.size());
  std::ranges::transform(plan.rows, batch->sequences.begin(), &Draw::sequence);

  for (size_t i = 0; i < shapes_.size(); ++i) {
    const Shape shape = shapes_[i].to_longest ? shrunk_to(rows, i, shapes_[i]) : shapes_[i];
    PaddedColumn column{.leaf = table_->columns()[i].leaf, .shape = {rows.size()}};
    for (const int32_t length : shape.lengths) column.shape.push_back(length);
    // Buffers are of the full size in any case, so that the pool can use them again.
    const int64_t values = std::ssize(rows) * shapes_[i].width();
    column.values =
        std::make_shared<Buffer>(workspace.pool->take(values * value_bytes(column.leaf)));
    column.mask = std::make_shared<Buffer>(workspace.pool->take(values));
    write_column(rows, i, shape, column);
    batch->columns.push_back(std::move(column));
  }
  return batch;
}

}  // namespace tokenlane
