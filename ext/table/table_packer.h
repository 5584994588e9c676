// The packer of a table that is read by itself.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "table/table_batch.h"

namespace tokenlane {

// For an order whose sequences are single rows of the table.
class TablePacker final : public Packer {
 public:
  // From each of these steps on, the sequence from which rows only fill the step.
  using EpochEnds = std::map<int64_t, int64_t>;

  // Throws as check_shapes(). With `keep_chunks` it holds up to Table::decompressed_bytes(), which
  // are among its overheads.
  TablePacker(std::shared_ptr<const Table> table, std::vector<Shape> shapes, bool keep_chunks,
              EpochEnds epoch_ends = {});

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
  EpochEnds epoch_ends_;
};

}  // namespace tokenlane
