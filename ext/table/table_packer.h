// A table's rows into padded arrays with masks.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "pack/packer.h"
#include "table/cells.h"
#include "table/kept_pages.h"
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
  // With `keep_pages` it takes up to Table::page_bytes() that no prefetcher counts.
  TablePacker(std::shared_ptr<const Table> table, std::vector<Shape> shapes, bool keep_pages);

  [[nodiscard]] int64_t window_bytes(const Window& window) const override;
  [[nodiscard]] int64_t batch_bytes(int64_t rows, int64_t length) const override;
  [[nodiscard]] int requests_in_flight() const override;
  std::unique_ptr<Fetched> fetch(const Window& window, const Ring& ring,
                                 Workspace& workspace) const override;
  std::shared_ptr<Batch> pack(const BatchPlan& plan, Workspace& workspace) const override;

 private:
  std::shared_ptr<const Table> table_;
  std::vector<Shape> shapes_;
  std::unique_ptr<KeptPages> kept_;
};

}  // namespace tokenlane
