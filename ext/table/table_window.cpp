#include "table/table_window.h"

#include <algorithm>
#include <numeric>

#include "table/column_reader.h"

namespace tokenlane {
namespace {

class FetchedRows final : public Fetched {
 public:
  FetchedRows(const Table& table, KeptPages* kept, const std::vector<Shape>& shapes,
              const Ring& ring, const Window& window, Workspace& workspace)
      : shapes_(shapes), ring_(ring), window_(window) {
    const RowBlock block = table.rows_of(window.part);
    // Threads that come to one row group together share its columns out.
    for (int32_t column = 0; kept != nullptr && column < std::ssize(shapes); ++column) {
      kept->prepare(table.store(), block.chunk.in_column(column), workspace);
    }
    int64_t fetched_bytes = 0;
    int64_t decoding_bytes = 0;  // Columns are decoded one at a time.
    for (int32_t column = 0; column < std::ssize(shapes); ++column) {
      const ColumnReader& reader =
          readers_.emplace_back(table, kept, block.chunk.in_column(column), block.rows, workspace);
      fetched_bytes += reader.fetched_bytes();
      decoding_bytes = std::max(decoding_bytes, reader.decoding_bytes());
    }
    const int64_t line_bytes = block.rows.size() * int64_t{sizeof(int32_t)};
    pass_ = workspace.scratch.enter(fetched_bytes + decoding_bytes + line_bytes, workspace.stop);
    for (ColumnReader& reader : readers_) reader.fetch(workspace);
  }

  std::unique_ptr<Contents> decode(Workspace& workspace) override {
    std::vector<int32_t> line(window_.part.units.size());
    std::iota(line.begin(), line.end(), 0);
    if (auto random = ring_.random_for_pieces(window_.part)) random->shuffle(std::span(line));
    const auto rows = std::span(line).subspan(window_.line.begin, window_.line.size());

    auto window = std::make_unique<TableWindow>();
    window->line = window_.line;
    for (size_t column = 0; column < readers_.size(); ++column) {
      const Cells stored = readers_[column].decode(workspace);
      const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
      window->columns.push_back(select_rows(stored, rows, shapes_[column], *workspace.pool));
      window->bytes += window->columns.back().bytes();
    }
    return window;
  }

 private:
  const std::vector<Shape>& shapes_;
  const Ring& ring_;
  Window window_;
  Gate::Pass pass_;
  std::vector<ColumnReader> readers_;
};

}  // namespace

int64_t table_window_bytes(const Table& table, const std::vector<Shape>& shapes,
                           const Window& window) {
  const ChunkRef first = table.rows_of(window.part).chunk;
  int64_t bytes = 0;
  for (int32_t column = 0; column < std::ssize(shapes); ++column) {
    const ChunkRef chunk = first.in_column(column);
    const int64_t stored = scale(chunk.chunk().tokens, window.line.size(), chunk.chunk().rows);
    int64_t count = window.line.size();  // Of rows, then of what each level of lists holds.
    for (const int32_t length : shapes[column].lengths) {
      bytes += count * int64_t{sizeof(int32_t)};
      count = static_cast<int64_t>(std::min<Int128>(Int128{count} * length, stored));
    }
    bytes += BufferPool::capacity_for(count * held_bytes(chunk));
  }
  return bytes;
}

std::unique_ptr<Fetched> fetch_table_window(const Table& table, KeptPages* kept,
                                            const std::vector<Shape>& shapes, const Ring& ring,
                                            const Window& window, Workspace& workspace) {
  return std::make_unique<FetchedRows>(table, kept, shapes, ring, window, workspace);
}

}  // namespace tokenlane
