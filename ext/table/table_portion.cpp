#include "table/table_portion.h"

#include <algorithm>
#include <numeric>

namespace tokenlane {
namespace {

class FetchedRows final : public Fetched {
 public:
  FetchedRows(const Table& table, const ChunkCache* kept, const std::vector<Shape>& shapes,
              const Ring& ring, const Portion& portion, Workspace& workspace)
      : shapes_(shapes), ring_(ring), portion_(portion) {
    const RowBlock block = table.rows_of(portion.part);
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
    const int64_t line_bytes = block.rows.size() * int64_t{sizeof(int32_t)};
    permit_ = workspace.scratch.enter(fetched_bytes + decoding_bytes + line_bytes, workspace.stop);
    for (const auto& pending : reads_) pending->fetch(workspace);
  }

  std::unique_ptr<Contents> decode(Workspace& workspace) override {
    std::vector<int32_t> line(portion_.part.units.size());
    std::iota(line.begin(), line.end(), 0);
    if (auto random = ring_.random_for_pieces(portion_.part)) random->shuffle(std::span(line));
    const auto rows = std::span(line).subspan(portion_.line.begin, portion_.line.size());

    auto portion = std::make_unique<TablePortion>();
    portion->line = portion_.line;
    for (size_t column = 0; column < reads_.size(); ++column) {
      const Cells stored = reads_[column]->decode(workspace);
      const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
      portion->columns.push_back(select_rows(stored, rows, shapes_[column], *workspace.pool));
      portion->bytes += portion->columns.back().bytes();
    }
    return portion;
  }

 private:
  const std::vector<Shape>& shapes_;
  const Ring& ring_;
  Portion portion_;
  Gate::Permit permit_;
  std::vector<std::unique_ptr<PendingRead<Cells>>> reads_;
};

}  // namespace

int64_t table_portion_bytes(const Table& table, const std::vector<Shape>& shapes,
                            const Portion& portion) {
  const ChunkRef first = table.rows_of(portion.part).chunk;
  int64_t bytes = 0;
  for (int32_t column = 0; column < std::ssize(shapes); ++column) {
    const ChunkRef chunk = first.in_column(column);
    const int64_t stored = scale(chunk.chunk().tokens, portion.line.size(), chunk.chunk().rows);
    int64_t count = portion.line.size();  // Of rows, then of what each level of lists holds.
    for (const int32_t length : shapes[column].lengths) {
      bytes += count * int64_t{sizeof(int32_t)};
      count = static_cast<int64_t>(std::min<Int128>(Int128{count} * length, stored));
    }
    bytes += BufferPool::capacity_for(count * held_bytes(chunk));
  }
  return bytes;
}

std::unique_ptr<Fetched> fetch_table_portion(const Table& table, const ChunkCache* kept,
                                             const std::vector<Shape>& shapes, const Ring& ring,
                                             const Portion& portion, Workspace& workspace) {
  return std::make_unique<FetchedRows>(table, kept, shapes, ring, portion, workspace);
}

}  // namespace tokenlane
