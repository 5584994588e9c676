#include "tokens/token_portion.h"

#include <algorithm>

#include "catalog/alignment.h"
#include "tokens/line.h"

namespace tokenlane {
namespace {

bool same_rows(const Piece& a, const Piece& b) {
  return a.row == b.row && a.start == b.start && a.tokens == b.tokens && a.eos == b.eos;
}

// Moves the values that the line uses to buffers of their own size.
void compact(TokenPortion& portion, int64_t tokens, BufferPool& pool) {
  for (Values& column : portion.columns) {
    const int64_t item_bytes = column.item_bytes();
    Buffer smaller = pool.take(tokens * item_bytes);
    uint8_t* out = smaller.data();
    for (const Piece& piece : portion.line) {
      out = std::copy_n(column.at(piece.first_value), piece.tokens * item_bytes, out);
    }
    column.buffer = std::move(smaller);
  }
  int32_t next = 0;
  for (Piece& piece : portion.line) piece.first_value = std::exchange(next, next + piece.tokens);
}

class FetchedTokens final : public Fetched {
 public:
  FetchedTokens(const Blocks& blocks, const Ring& ring, const Portion& portion, bool need_rows,
                Workspace& workspace)
      : blocks_(blocks),
        ring_(ring),
        portion_(portion),
        request_(request_for(blocks, portion.part)) {
    const auto columns = static_cast<int32_t>(blocks.index().columns.size());
    int64_t scratch_bytes = 0;
    for (int32_t column = 0; column < columns; ++column) {
      SliceRequest request = request_;
      request.chunk = request.chunk.in_column(column);
      request.need_rows = need_rows || columns > 1;
      reads_.push_back(
          request.chunk.reader().read_tokens(blocks.store(), blocks.cache(), request, workspace));
      scratch_bytes += reads_.back()->fetched_bytes() + reads_.back()->decoding_bytes();
    }
    // More is decoded than is kept, unless the portion is a whole block or a whole part of tokens.
    const Range block{0, blocks.units_in(portion.part.block)};
    if (portion.line != block) {
      scratch_bytes +=
          token_portion_bytes(blocks, {.part = {0, portion.part.block, block}, .line = block});
    }
    pass_ = workspace.scratch.enter(scratch_bytes, workspace.stop);
    for (const auto& read : reads_) read->fetch(workspace);
  }

  std::unique_ptr<Contents> decode(Workspace& workspace) override {
    auto portion = std::make_unique<TokenPortion>();
    portion->block = blocks_.block(portion_.part.block);
    std::vector<Piece> pieces = decode_columns(portion->columns, workspace);

    const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
    portion->line = lay_out(std::move(pieces), blocks_, ring_, portion_.part);
    if (portion_.line.size() < portion_.part.units.size()) {
      trim(portion->line, offsets_of(portion_.line, blocks_.cut()), blocks_.cut());
    }
    portion->line.shrink_to_fit();
    int64_t tokens = 0;
    for (const Piece& piece : portion->line) tokens += piece.tokens;
    const Values& first = portion->columns.front();
    if (BufferPool::capacity_for(tokens * first.item_bytes()) * 8 < first.buffer.capacity() * 7) {
      compact(*portion, tokens, *workspace.pool);
    }
    portion->bytes = std::ssize(portion->line) * int64_t{sizeof(Piece)};
    for (const Values& column : portion->columns) portion->bytes += column.buffer.capacity();
    return portion;
  }

 private:
  std::vector<Piece> decode_columns(std::vector<Values>& columns, Workspace& workspace) {
    std::vector<Piece> pieces;
    for (const auto& read : reads_) {
      Slice slice = read->decode(workspace);
      if (columns.empty()) {
        pieces = std::move(slice.pieces);
      } else if (!std::ranges::equal(pieces, slice.pieces, same_rows)) {
        Workspace aside(workspace.stop);
        refuse_misaligned(blocks_.store(),
                          request_.chunk.in_column(static_cast<int32_t>(columns.size())), aside);
      }
      columns.push_back(std::move(slice.values));
    }
    return pieces;
  }

  const Blocks& blocks_;
  const Ring& ring_;
  Portion portion_;
  SliceRequest request_;
  Gate::Pass pass_;
  std::vector<std::unique_ptr<PendingRead<Slice>>> reads_;
};

}  // namespace

const Piece* TokenPortion::piece_at(int64_t offset) const {
  size_t at = last_found.load(std::memory_order_relaxed);
  const auto behind = [&] { return at + 1 < line.size() && line[at + 1].line_offset <= offset; };
  for (int steps = 0; steps < 8 && behind(); ++steps) ++at;
  if (line[at].line_offset > offset || behind()) {
    at = std::ranges::upper_bound(line, offset, {}, &Piece::line_offset) - line.begin() - 1;
  }
  last_found.store(at, std::memory_order_relaxed);
  return &line[at];
}

void TokenPortion::prefetch() const {
  const size_t at = last_found.load(std::memory_order_relaxed);
  for (size_t i = at; i < std::min(at + 6, line.size()); i += 2) __builtin_prefetch(&line[i]);
  __builtin_prefetch(columns.data());
}

int64_t token_portion_bytes(const Blocks& blocks, const Portion& portion) {
  const Block block = blocks.block(portion.part.block);
  const Chunk& chunk = block.chunk.chunk();
  const auto share_of = [&](int64_t in_chunk) {
    const int64_t in_block =
        scale(in_chunk, block.range.size(), along(blocks.cut().axis(), block.chunk.end()));
    return scale(in_block, portion.line.size(), blocks.units_in(portion.part.block)) + 1;
  };
  const int64_t tokens = share_of(chunk.tokens);
  const int64_t splits = blocks.cut().packing == Packing::kBestFit ? portion.line.size() : 1;
  int64_t bytes = (share_of(chunk.documents) + splits) * int64_t{sizeof(Piece)};
  for (const Column& column : block.chunk.file->columns) {
    const bool narrow = (column.chunks[block.chunk.row_group].flags & Chunk::kNarrow) != 0;
    bytes += BufferPool::capacity_for(tokens * (narrow ? 2 : 4));
  }
  return bytes;
}

std::unique_ptr<Fetched> fetch_token_portion(const Blocks& blocks, const Ring& ring,
                                             const Portion& portion, bool need_rows,
                                             Workspace& workspace) {
  return std::make_unique<FetchedTokens>(blocks, ring, portion, need_rows, workspace);
}

}  // namespace tokenlane
