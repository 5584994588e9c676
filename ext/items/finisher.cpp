#include "items/finisher.h"

#include <algorithm>
#include <numeric>

namespace tokenlane {
namespace {

// The costliest to attend over come first, so that ranks meet theirs together. Filler comes last.
void sort_by_cost(const FinishedBatch& batch, std::vector<int32_t>& rows) {
  std::vector<int64_t> costs(rows.size());
  for (const int32_t row : rows) {
    if (batch.sources[row] == Draw::kFiller) continue;
    for (const Interval& it : batch.intervals_in(row)) costs[row] += int64_t{it.size} * it.size;
  }
  std::ranges::stable_sort(rows, std::greater(), [&](int32_t row) { return costs[row]; });
}

void cut_into_items(FinishedBatch& batch, const ItemLayout& layout, BufferPool& pool) {
  std::vector<int32_t> rows(batch.rows);
  std::iota(rows.begin(), rows.end(), 0);
  const auto tokens = std::make_shared<Buffer>();
  const bool is_whole = layout.micro_batch_size == 0;
  if (!is_whole) sort_by_cost(batch, rows);
  const int64_t size = is_whole ? batch.rows : layout.micro_batch_size;
  for (int64_t first = 0; first < batch.rows; first += size) {
    const auto own = std::span(rows).subspan(first, std::min(size, batch.rows - first));
    const bool shares = is_whole && layout.lookahead == 0;
    batch.items.push_back(write_item(batch, own, layout, pool, shares ? tokens : nullptr));
  }
  // The next batch is packed into these while they are still in the CPU's cache.
  *tokens = std::exchange(batch.tokens, {});
  batch.labels = {};
  batch.aligned.clear();
}

}  // namespace

int64_t Finisher::batch_bytes(int64_t rows, int64_t length) const {
  const int64_t tokens = rows * packer_->width(length);
  const int64_t labels = targets_.any() ? tokens * int64_t{sizeof(int32_t)} : 0;
  const int64_t packed =
      packer_->batch_bytes(rows, length) + (labels > 0 ? BufferPool::capacity_for(labels) : 0);
  return layout_ ? std::max(packed, BufferPool::capacity_for(layout_->bytes_for(tokens))) : packed;
}

Overheads Finisher::overheads(int64_t rows, int64_t length) const {
  Overheads overheads = packer_->overheads(rows, length);
  overheads.batch_bytes *= 2;  // An interval takes about what a packed piece does.
  if (layout_)
    overheads.uncached_bytes = batch_bytes(rows, length) - packer_->batch_bytes(rows, length);
  return overheads;
}

std::shared_ptr<Batch> Finisher::pack(const BatchPlan& plan, Workspace& workspace) const {
  const std::shared_ptr<Batch> packed = packer_->pack(plan, workspace);
  auto batch = std::make_shared<FinishedBatch>(std::move(static_cast<TokenBatch&>(*packed)));
  find_intervals(*batch, intervals_);
  if (targets_.any()) {
    batch->labels = workspace.pool->take(batch->tokens.size());
    decide_targets(*batch, targets_, lookahead());
  }
  if (intervals_.piece_multiple > 1) {
    pad_intervals(*batch, intervals_.piece_multiple, packer_->options());
  }
  if (layout_) cut_into_items(*batch, *layout_, *workspace.pool);
  return batch;
}

}  // namespace tokenlane
