#include "table/table_portion.h"

#include <algorithm>

namespace tokenlane {
namespace {

class FetchedRows final : public Fetched {
 public:
  FetchedRows(const Table& table, const ChunkCache* kept, const std::vector<Shape>& shapes,
              const RowBlock& block, Portion& portion, Workspace& workspace)
      : shapes_(shapes), file_(block.chunk.file), portion_(portion), units_(portion.needed()) {
    const auto read = [&](int32_t column) {
      return block.chunk.reader().read_cells(
          table.store(), kept != nullptr ? *kept : table.cache(),
          {block.chunk.in_column(column), block.rows, kept != nullptr}, workspace);
    };
    // Threads that come to one row group together share its columns out, instead of waiting in
    // turn.
    for (int32_t column = 0; kept != nullptr && column < std::ssize(shapes); ++column) {
      if (!kept->knows(block.chunk.in_column(column))) read(column);
    }
    int64_t fetched_bytes = 0;
    int64_t decoding_bytes = 0;  // Columns are decoded one at a time.
    for (int32_t column = 0; column < std::ssize(shapes); ++column) {
      reads_.push_back(read(column));
      fetched_bytes += reads_.back()->fetched_bytes();
      decoding_bytes = std::max(decoding_bytes, reads_.back()->decoding_bytes());
    }
    const int64_t line_bytes = portion.units_kept * int64_t{sizeof(Take) + sizeof(int32_t)};
    permit_ = workspace.scratch.enter(fetched_bytes + decoding_bytes + line_bytes, workspace.stop);
    for (const auto& pending : reads_) pending->fetch(workspace);
  }

  std::vector<std::unique_ptr<Contents>> decode(Workspace& workspace) override {
    std::vector<std::unique_ptr<TableLot>> lots;
    std::vector<LargeVector<int32_t>> rows;
    for (const Lot& takes : portion_.lots({})) {
      TableLot& lot = *lots.emplace_back(std::make_unique<TableLot>());
      lot.file = file_;
      lot.first = takes.front().at;
      const bool has_gaps = takes.back().at - lot.first >= std::ssize(takes);
      lot.offsets.reserve(has_gaps ? takes.size() : 0);
      rows.emplace_back().reserve(takes.size());
      for (const Take& take : takes) {
        rows.back().push_back(static_cast<int32_t>(take.first - units_.begin));
        if (has_gaps) lot.offsets.push_back(static_cast<int32_t>(take.at - lot.first));
      }
      lot.bytes = std::ssize(lot.offsets) * int64_t{sizeof(int32_t)};
    }
    for (size_t column = 0; column < reads_.size(); ++column) {
      const Cells stored = reads_[column]->decode(workspace);
      const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
      for (size_t i = 0; i < lots.size(); ++i) {
        lots[i]->columns.push_back(select_rows(stored, rows[i], shapes_[column], *workspace.pool));
        lots[i]->bytes += lots[i]->columns.back().bytes();
      }
    }
    return {std::make_move_iterator(lots.begin()), std::make_move_iterator(lots.end())};
  }

 private:
  const std::vector<Shape>& shapes_;
  const IndexedFile* file_;
  Portion& portion_;
  Range units_;  // Those that are read.
  Gate::Permit permit_;
  std::vector<std::unique_ptr<PendingRead<Cells>>> reads_;
};

}  // namespace

int64_t table_lot_bytes(const ChunkRef& first, const std::vector<Shape>& shapes, int64_t rows) {
  int64_t bytes = 0;
  for (int32_t column = 0; column < std::ssize(shapes); ++column) {
    const ChunkRef chunk = first.in_column(column);
    const int64_t stored = scale(chunk.chunk().tokens, rows, chunk.chunk().rows);
    int64_t count = rows;  // Of rows, then of what each level of lists holds.
    for (const int32_t length : shapes[column].lengths) {
      bytes += count * int64_t{sizeof(int32_t)};
      count = static_cast<int64_t>(std::min<Int128>(Int128{count} * length, stored));
    }
    bytes += BufferPool::capacity_for(count * held_bytes(chunk)) +
             scale(text_bytes(chunk.column().leaf, chunk.chunk()), rows, chunk.chunk().rows);
  }
  return bytes;
}

std::unique_ptr<Fetched> fetch_table_portion(const Table& table, const ChunkCache* kept,
                                             const std::vector<Shape>& shapes,
                                             const RowBlock& block, Portion& portion,
                                             Workspace& workspace) {
  return std::make_unique<FetchedRows>(table, kept, shapes, block, portion, workspace);
}

}  // namespace tokenlane
