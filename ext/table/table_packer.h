// A table's rows into padded arrays with masks.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "prefetch/packer.h"
#include "table/shape.h"
#include "table/table.h"

namespace tokenlane {

// Each array has an owner of its own, so that keeping a small one does not keep the large ones.
struct PaddedColumn {
  Leaf leaf;
  std::vector<size_t> shape;
  std::shared_ptr<Buffer> values;
  std::shared_ptr<Buffer> mask;  // A byte for each value: 0 for a null or for padding.
};

struct TableBatch final : Batch {
  int64_t step = 0;
  std::vector<PaddedColumn> columns;
  std::vector<int64_t> sequences;  // Of each row.
};

// For an order whose sequences are single rows of the table.
class TablePacker final : public Packer {
 public:
  // Throws ConfigError unless each column has a shape, with a length for each level of its lists.
  // With `keep_chunks` it holds up to Table::decompressed_bytes(), which are among its overheads.
  TablePacker(std::shared_ptr<const Table> table, std::vector<Shape> shapes, bool keep_chunks);

  [[nodiscard]] int64_t lot_bytes(int32_t source, int64_t block, int64_t units) const override;
  [[nodiscard]] int64_t batch_bytes(int64_t rows, int64_t length) const override;
  [[nodiscard]] Overheads overheads(int64_t rows, int64_t length) const override;
  [[nodiscard]] int requests_in_flight() const override;
  std::unique_ptr<Fetched> fetch(Portion& portion, Workspace& workspace) const override;
  std::shared_ptr<Batch> pack(const BatchPlan& plan, Workspace& workspace) const override;

 private:
  std::shared_ptr<const Table> table_;
  std::vector<Shape> shapes_;
  std::unique_ptr<ChunkCache> kept_;
};

}  // namespace tokenlane
