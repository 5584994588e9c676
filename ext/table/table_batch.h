// A table's rows as padded arrays with masks.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "table/table_portion.h"

namespace tokenlane {

// A null, a string, or a list of those.
struct Text {  // NOLINT(misc-no-recursion)
  std::variant<std::monostate, std::string, std::vector<Text>> value;
};

// Each array has an owner of its own, so that keeping a small one does not keep the large ones.
struct PaddedColumn {
  Leaf leaf;
  std::vector<size_t> shape;
  std::shared_ptr<Buffer> values;
  std::vector<Text> texts;       // For each row, in place of the values, if they are strings.
  std::shared_ptr<Buffer> mask;  // A byte for each value: 0 for a null, for padding and for filler.
  std::shared_ptr<Buffer> mask_if_real;  // Null unless all rows are filler.
};

struct TableBatch final : Batch {
  int64_t step = 0;
  int64_t rows = 0;
  int64_t real_rows = 0;  // They come first, and the others are filler.
  std::vector<PaddedColumn> columns;
  std::shared_ptr<Buffer> row_mask;
  std::shared_ptr<Batch> keys;  // Only from a KeyedPacker.

  // Fills the arrays, once the counts are set. Rows after those `given` have only padding. Throws
  // DataError if a conversion fails.
  void write(const Table& table, const std::vector<Shape>& shapes, std::span<const TableRow> given,
             BufferPool& pool);
};

int64_t table_batch_bytes(const Table& table, const std::vector<Shape>& shapes, int64_t rows);

// Throws ConfigError unless each column has a shape that suits it.
void check_shapes(const Table& table, const std::vector<Shape>& shapes);

}  // namespace tokenlane
