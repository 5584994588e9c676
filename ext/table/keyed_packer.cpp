#include "table/keyed_packer.h"

#include <algorithm>

namespace tokenlane {
namespace {

using Lots = std::vector<std::unique_ptr<Contents>>;

struct KeyedLot final : Contents {
  std::unique_ptr<Contents> keys;
  std::unique_ptr<Contents> rows;  // Null if all of the keys are lost.
};

// The rows of some lots of keys. Its units are the rows of their row group.
class RowsOfKeys final : public Portion {
 public:
  explicit RowsOfKeys(const Lots& keys) {
    for (const auto& lot : keys) {
      Lot takes;
      for (const Piece& piece : static_cast<const TokenLot&>(*lot).line) {
        takes.push_back({.first = piece.row, .size = 1, .at = piece.line_offset});
        if (units_kept++ == 0) units = takes.back().units();
        units = {std::min<int64_t>(units.begin, piece.row),
                 std::max<int64_t>(units.end, piece.row + 1)};
      }
      lots_.push_back(std::move(takes));
    }
  }

  std::vector<Lot> lots(std::span<const int64_t> /*edges*/) override { return std::move(lots_); }

 private:
  std::vector<Lot> lots_;
};

struct FetchedByKeys final : Fetched {
  explicit FetchedByKeys(Lots decoded) : keys(std::move(decoded)), portion(keys) {}

  Lots decode(Workspace& workspace) override {
    Lots decoded = rows ? rows->decode(workspace) : Lots();
    Lots lots;
    for (size_t i = 0; i < keys.size(); ++i) {
      auto lot = std::make_unique<KeyedLot>();
      lot->keys = std::move(keys[i]);
      if (rows) lot->rows = std::move(decoded.at(i));
      lot->bytes = lot->keys->bytes + (rows ? lot->rows->bytes : 0);
      lots.push_back(std::move(lot));
    }
    return lots;
  }

  Lots keys;
  RowsOfKeys portion;
  std::unique_ptr<Fetched> rows;
};

}  // namespace

KeyedPacker::KeyedPacker(std::shared_ptr<const Packer> keys, std::vector<Source> sources,
                         std::vector<Shape> shapes)
    : keys_(std::move(keys)), sources_(std::move(sources)), shapes_(std::move(shapes)) {
  for (const Source& source : sources_) check_shapes(*source.table, shapes_);
}

int64_t KeyedPacker::lot_bytes(int32_t source, int64_t block, int64_t units) const {
  return keys_->lot_bytes(source, block, units) +
         table_lot_bytes(chunk_of(source, block), shapes_, units);
}

int64_t KeyedPacker::batch_bytes(int64_t rows, int64_t length) const {
  return keys_->batch_bytes(rows, length) + table_batch_bytes(*sources_[0].table, shapes_, rows);
}

Overheads KeyedPacker::overheads(int64_t rows, int64_t length) const {
  Overheads most = keys_->overheads(rows, length);
  for (const Source& source : sources_) {
    most.loading_bytes = std::max(most.loading_bytes, source.table->scratch_bytes());
  }
  return most;
}

std::unique_ptr<Fetched> KeyedPacker::fetch(Portion& portion, Workspace& workspace) const {
  // Only the decoded keys tell which rows are wanted.
  auto fetched =
      std::make_unique<FetchedByKeys>(keys_->fetch(portion, workspace)->decode(workspace));
  if (RowsOfKeys& rows = fetched->portion; rows.units_kept > 0) {
    const RowBlock block{chunk_of(portion.source, portion.block), rows.units};
    fetched->rows = fetch_table_portion(*sources_[portion.source].table, nullptr, shapes_, block,
                                        rows, workspace);
  }
  return fetched;
}

std::shared_ptr<Batch> KeyedPacker::pack(const BatchPlan& plan, Workspace& workspace) const {
  const auto lot_of = [](const Span& span) { return static_cast<const KeyedLot*>(span.contents); };
  BatchPlan of_keys = plan;
  for (Span& span : of_keys.spans) span.contents = lot_of(span)->keys.get();

  auto batch = std::make_shared<TableBatch>();
  batch->keys = keys_->pack(of_keys, workspace);
  std::vector<TableRow> rows;
  for (const Span& span : plan.spans) {
    if (static_cast<const TokenBatch&>(*batch->keys).lengths[span.row] == 0) continue;
    rows.push_back(static_cast<const TableLot&>(*lot_of(span)->rows).row_at(span.line.begin));
  }
  batch->step = plan.step;
  batch->rows = std::ssize(plan.rows);
  batch->real_rows = std::ssize(rows);
  batch->write(*sources_[0].table, shapes_, rows, *workspace.pool);
  return batch;
}

ChunkRef KeyedPacker::chunk_of(int32_t source, int64_t block) const {
  const Block keys = sources_[source].keys->block(block);
  return {sources_[source].table->index().files.at(keys.file).get(), 0, keys.chunk.row_group};
}

}  // namespace tokenlane
