#include "table/table_packer.h"

#include <algorithm>
#include <iterator>

namespace tokenlane {

TablePacker::TablePacker(std::shared_ptr<const Table> table, std::vector<Shape> shapes,
                         bool keep_chunks, EpochEnds epoch_ends)
    : table_(std::move(table)),
      shapes_(std::move(shapes)),
      kept_(keep_chunks ? std::make_unique<ChunkCache>(std::numeric_limits<int64_t>::max())
                        : nullptr),
      epoch_ends_(std::move(epoch_ends)) {
  check_shapes(*table_, shapes_);
}

int64_t TablePacker::lot_bytes(int32_t /*source*/, int64_t block, int64_t units) const {
  return table_lot_bytes(table_->rows_of(block, {}).chunk, shapes_, units);
}

int64_t TablePacker::batch_bytes(int64_t rows, int64_t /*length*/) const {
  return table_batch_bytes(*table_, shapes_, rows);
}

Overheads TablePacker::overheads(int64_t /*rows*/, int64_t /*length*/) const {
  return {.loading_bytes = table_->scratch_bytes(),
          .kept_bytes = kept_ ? table_->decompressed_bytes() : 0};
}

int TablePacker::requests_in_flight() const { return table_->store().requests_in_flight(); }

std::unique_ptr<Fetched> TablePacker::fetch(Portion& portion, Workspace& workspace) const {
  return fetch_table_portion(*table_, kept_.get(), shapes_,
                             table_->rows_of(portion.block, portion.needed()), portion, workspace);
}

std::shared_ptr<Batch> TablePacker::pack(const BatchPlan& plan, Workspace& workspace) const {
  auto batch = std::make_shared<TableBatch>();
  batch->step = plan.step;
  batch->rows = batch->real_rows = std::ssize(plan.rows);
  if (const auto later = epoch_ends_.upper_bound(plan.step); later != epoch_ends_.begin()) {
    const int64_t end = std::prev(later)->second;
    batch->real_rows =
        std::ranges::lower_bound(plan.rows, end, {}, &Draw::sequence) - plan.rows.begin();
  }
  std::vector<TableRow> rows(plan.spans.size());
  std::ranges::transform(plan.spans, rows.begin(), [](const Span& span) {
    return static_cast<const TableLot&>(*span.contents).row_at(span.line.begin);
  });
  batch->write(*table_, shapes_, rows, *workspace.pool);
  return batch;
}

}  // namespace tokenlane
