#include "pack/token_window.h"

#include <algorithm>

#include "index/alignment.h"
#include "pack/line.h"

namespace tokenlane {
namespace {

// A page is huge if it has this many blocks' tokens, and more than usual pages of a megabyte do.
constexpr int64_t kHugePageBlocks = 4;
constexpr int64_t kHugePageTokens = 750'000;

bool same_rows(const Piece& a, const Piece& b) {
  return a.row == b.row && a.start == b.start && a.tokens == b.tokens && a.eos == b.eos;
}

// Moves the values that the line uses to buffers of their own size.
void compact(TokenWindow& window, int64_t tokens, BufferPool& pool) {
  for (Values& column : window.columns) {
    const int64_t item_bytes = column.item_bytes();
    Buffer smaller = pool.take(tokens * item_bytes);
    uint8_t* out = smaller.data();
    for (const Piece& piece : window.line) {
      out = std::copy_n(column.at(piece.first_value), piece.tokens * item_bytes, out);
    }
    column.buffer = std::move(smaller);
  }
  int32_t next = 0;
  for (Piece& piece : window.line) piece.first_value = std::exchange(next, next + piece.tokens);
}

class FetchedTokens final : public Fetched {
 public:
  FetchedTokens(const Source& source, const Ring& ring, const Window& window, bool need_rows,
                Workspace& workspace)
      : source_(source), ring_(ring), window_(window), request_(request_for(source, window.part)) {
    const auto columns = static_cast<int32_t>(source.index().columns.size());
    int64_t scratch_bytes = 0;
    for (int32_t column = 0; column < columns; ++column) {
      SliceRequest request = request_;
      request.chunk = request.chunk.in_column(column);
      request.role = column == 0 ? Role::kTokens : Role::kAligned;
      request.need_rows = need_rows || columns > 1;
      readers_.emplace_back(source.store(), source.page_maps(), request, workspace);
      scratch_bytes += readers_.back().scratch_bytes();
    }
    // More is decoded than is kept, unless the window is a whole block or a whole part of tokens.
    const Range block{0, source.units_in(window.part.block)};
    if (window.line != block) {
      scratch_bytes +=
          token_window_bytes(source, {.part = {0, window.part.block, block}, .line = block});
    }
    pass_ = workspace.scratch.enter(scratch_bytes, workspace.stop);
    for (SliceReader& reader : readers_) reader.fetch(workspace);
  }

  std::unique_ptr<Contents> decode(Workspace& workspace) override {
    auto window = std::make_unique<TokenWindow>();
    window->block = source_.block(window_.part.block);
    std::vector<Piece> pieces = decode_columns(window->columns, workspace);

    const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
    window->line = lay_out(std::move(pieces), source_, ring_, window_.part);
    if (window_.line.size() < window_.part.units.size()) {
      trim(window->line, places_of(window_.line, source_.cut()), source_.cut());
    }
    window->line.shrink_to_fit();
    int64_t tokens = 0;
    for (const Piece& piece : window->line) tokens += piece.tokens;
    const Values& first = window->columns.front();
    if (BufferPool::capacity_for(tokens * first.item_bytes()) * 8 < first.buffer.capacity() * 7) {
      compact(*window, tokens, *workspace.pool);
    }
    window->bytes = std::ssize(window->line) * int64_t{sizeof(Piece)};
    for (const Values& column : window->columns) window->bytes += column.buffer.capacity();
    return window;
  }

 private:
  std::vector<Piece> decode_columns(std::vector<Values>& columns, Workspace& workspace) {
    std::vector<Piece> pieces;
    for (SliceReader& reader : readers_) {
      Slice slice = reader.decode(workspace);
      warn_of_huge_page(slice.largest_page_tokens, *workspace.meter);
      if (columns.empty()) {
        pieces = std::move(slice.pieces);
      } else if (!std::ranges::equal(pieces, slice.pieces, same_rows)) {
        Workspace aside(workspace.stop);
        refuse_misaligned(source_.store(),
                          request_.chunk.in_column(static_cast<int32_t>(columns.size())), aside);
      }
      columns.push_back(std::move(slice.values));
    }
    return pieces;
  }

  void warn_of_huge_page(int64_t page_tokens, Meter& meter) const {
    const int64_t block_tokens = source_.cut().block_tokens;
    if (page_tokens < std::max(kHugePageBlocks * block_tokens, kHugePageTokens)) return;
    meter.raise(Notice::kHugePages, [&] {
      return text(request_.chunk.name(), " has a page of ", page_tokens, " tokens. A page is read",
                  " and decompressed whole for each block of ", block_tokens, " in it, so it costs",
                  " about ", divide_up(page_tokens, block_tokens),
                  " times the usual reads and CPU.",
                  " Write the files again with pages of about a megabyte, as pyarrow does; in",
                  " DuckDB, set ROW_GROUP_SIZE 2048.");
    });
  }

  const Source& source_;
  const Ring& ring_;
  Window window_;
  SliceRequest request_;
  Gate::Pass pass_;
  std::vector<SliceReader> readers_;
};

}  // namespace

const Piece* TokenWindow::piece_at(int64_t place) const {
  size_t at = last_found.load(std::memory_order_relaxed);
  const auto behind = [&] { return at + 1 < line.size() && line[at + 1].place <= place; };
  for (int steps = 0; steps < 8 && behind(); ++steps) ++at;
  if (line[at].place > place || behind()) {
    at = std::ranges::upper_bound(line, place, {}, &Piece::place) - line.begin() - 1;
  }
  last_found.store(at, std::memory_order_relaxed);
  return &line[at];
}

void TokenWindow::prefetch() const {
  const size_t at = last_found.load(std::memory_order_relaxed);
  for (size_t i = at; i < std::min(at + 6, line.size()); i += 2) __builtin_prefetch(&line[i]);
  __builtin_prefetch(columns.data());
}

int64_t token_window_bytes(const Source& source, const Window& window) {
  const Block block = source.block(window.part.block);
  const Chunk& chunk = block.chunk.chunk();
  const auto share_of = [&](int64_t in_chunk) {
    const int64_t in_block =
        scale(in_chunk, block.range.size(), along(source.cut().axis(), block.chunk.end()));
    return scale(in_block, window.line.size(), source.units_in(window.part.block)) + 1;
  };
  const int64_t tokens = share_of(chunk.tokens);
  const int64_t splits = source.cut().packing == Packing::kBestFit ? window.line.size() : 1;
  int64_t bytes = (share_of(chunk.documents) + splits) * int64_t{sizeof(Piece)};
  for (const Column& column : block.chunk.file->columns) {
    const bool narrow = (column.chunks[block.chunk.row_group].flags & Chunk::kNarrow) != 0;
    bytes += BufferPool::capacity_for(tokens * (narrow ? 2 : 4));
  }
  return bytes;
}

std::unique_ptr<Fetched> fetch_token_window(const Source& source, const Ring& ring,
                                            const Window& window, bool need_rows,
                                            Workspace& workspace) {
  return std::make_unique<FetchedTokens>(source, ring, window, need_rows, workspace);
}

}  // namespace tokenlane
