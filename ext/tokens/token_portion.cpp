#include "tokens/token_portion.h"

#include <algorithm>

#include "catalog/alignment.h"
#include "tokens/boundaries.h"
#include "tokens/line.h"

namespace tokenlane {
namespace {

// How much of a block its chunk's counts suggest.
struct Estimate {
  int64_t tokens = 0;
  int64_t documents = 0;
};

Estimate estimate(const Blocks& blocks, int64_t number, int64_t units) {
  const Block block = blocks.block(number);
  const auto share_of = [&](int64_t in_chunk) {
    const int64_t in_block =
        scale(in_chunk, block.range.size(), along(blocks.cut().axis(), block.chunk.end()));
    return scale(in_block, units, blocks.units_in(number)) + 1;
  };
  return {share_of(block.chunk.chunk().tokens), share_of(block.chunk.chunk().documents)};
}

int64_t values_bytes(const ChunkRef& chunk, int64_t tokens) {
  int64_t bytes = 0;
  for (const Column& column : chunk.file->columns) {
    const bool narrow = column.chunks[chunk.row_group].is(Chunk::kNarrow);
    bytes += BufferPool::capacity_for(tokens * (narrow ? 2 : 4));
  }
  return bytes;
}

// What decoding a whole block and laying it out take beside the portion that is kept.
int64_t lay_out_bytes(const Blocks& blocks, int64_t block, bool keeps_all_values) {
  const Estimate whole = estimate(blocks, block, blocks.units_in(block));
  return (whole.documents * lay_out_bytes_a_document(blocks.cut().packing)) +
         (keeps_all_values ? 0 : values_bytes(blocks.block(block).chunk, whole.tokens));
}

// Moves the values that batches will use to buffers of their own size, if that saves much. No piece
// gives a batch more than `most_of_a_piece`.
void compact(TokenPortion& portion, int64_t most_of_a_piece, BufferPool& pool) {
  const auto used = [&](const Piece& piece) {
    return static_cast<int32_t>(std::min<int64_t>(piece.tokens, most_of_a_piece));
  };
  int64_t tokens = 0;
  for (const Piece& piece : portion.line) tokens += used(piece);
  const Values& first = portion.columns.front();
  if (BufferPool::capacity_for(tokens * first.item_bytes()) * 8 >= first.buffer.capacity() * 7)
    return;
  for (Values& column : portion.columns) {
    const int64_t item_bytes = column.item_bytes();
    Buffer smaller = pool.take(tokens * item_bytes);
    uint8_t* out = smaller.data();
    for (const Piece& piece : portion.line) {
      out = std::copy_n(column.at(piece.first_value), used(piece) * item_bytes, out);
    }
    column.buffer = std::move(smaller);
  }
  int32_t next = 0;
  for (Piece& piece : portion.line) piece.first_value = std::exchange(next, next + used(piece));
}

class FetchedTokens final : public Fetched {
 public:
  FetchedTokens(const Reading& reading, const Ring& ring, const Portion& portion,
                PortionOptions options, Workspace& workspace)
      : reading_(reading),
        blocks_(*reading.blocks),
        ring_(ring),
        portion_(portion),
        options_(options),
        result_(std::make_unique<TokenPortion>()) {
    result_->block = blocks_.block(portion.part.block);
    if (reading.exclusions->has_all_of(result_->block)) lose(Loss::kExcluded);
    unless_lost([&] { fetch(workspace); });
  }

  std::unique_ptr<Contents> decode(Workspace& workspace) override {
    unless_lost([&] { fill(*result_, workspace); });
    return std::move(result_);
  }

 private:
  // Takes a step. What it finds wrong with the bytes loses the portion, or says how it could.
  void unless_lost(const auto& step) try {
    if (result_->loss == Loss::kNone) step();
  } catch (const DataError& error) {
    meet_damage(error.what());
  } catch (const Malformed& error) {
    meet_damage(text(result_->block.chunk.name(), ": ", error.what(), "."));
  } catch (const SelectionLost&) {
    throw;
  } catch (const StorageError& error) {
    throw StorageError(text(error.what(), " If it is lost for good, go on without it:",
                            " loader.exclude(files=[...])."));
  }

  void meet_damage(const std::string& message) {
    if (!options_.pad_damage) {
      throw DataError(text(message, " To go on without the damaged part, give the loader",
                           " on_damage=\"pad\"."));
    }
    lose(Loss::kDamaged);
    result_->damage = message;
  }

  void lose(Loss loss) {
    const ChunkRef& chunk = result_->block.chunk;
    const Cut& cut = blocks_.cut();
    result_->loss = loss;
    result_->line.clear();
    result_->columns.clear();
    if (cut.packing == Packing::kConcat) return;
    const int64_t tokens =
        scale(cut.tokens_in(chunk.chunk()), result_->block.range.size(), chunk.chunk().documents);
    result_->tokens_a_unit =
        static_cast<double>(tokens) / static_cast<double>(blocks_.units_in(portion_.part.block));
  }

  [[nodiscard]] int32_t columns_of_tokens() const {
    const auto columns = static_cast<int32_t>(blocks_.index().columns.size());
    return reading_.boundaries == Boundaries::kLengths ? columns - 1 : columns;
  }

  void fetch(Workspace& workspace) {
    SliceRequest request = request_for(blocks_, portion_.part);
    request.need_rows = options_.need_rows || blocks_.index().columns.size() > 1 ||
                        !reading_.exclusions->rows_in(result_->block).empty();
    int64_t scratch_bytes = 0;
    const auto locate = [&](int32_t column) {
      request.chunk = request.chunk.in_column(column);
      reads_.push_back(
          request.chunk.reader().read_tokens(blocks_.store(), blocks_.cache(), request, workspace));
      scratch_bytes += reads_.back()->fetched_bytes() + reads_.back()->decoding_bytes();
    };
    for (int32_t column = 0; column < columns_of_tokens(); ++column) locate(column);
    if (reading_.boundaries == Boundaries::kLengths) {
      // Which rows the part has is not known yet, and the lengths of all are few.
      request.axis = Axis::kRows;
      request.range = {0, request.chunk.chunk().rows};
      locate(columns_of_tokens());
    }
    const int64_t block = portion_.part.block;
    const bool keeps_all_values =
        portion_.line.size() == blocks_.units_in(block) && blocks_.cut().packing != Packing::kRows;
    scratch_bytes += lay_out_bytes(blocks_, block, keeps_all_values);
    pass_ = workspace.scratch.enter(scratch_bytes, workspace.stop);
    for (const auto& read : reads_) read->fetch(workspace);
  }

  void fill(TokenPortion& portion, Workspace& workspace) {
    Pieces pieces = decode_columns(portion.columns, workspace);
    const Cut& cut = blocks_.cut();
    const auto lay_out_line = [&](Pieces from) {
      const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
      portion.line =
          lay_out(std::move(from), blocks_, ring_, portion_.part, offsets_of(portion_.line, cut));
    };
    if (reading_.boundaries == Boundaries::kLengths) {
      lay_out_line(pieces);
      cut_at_lengths(portion.line, pieces, reads_.back()->decode(workspace),
                     portion.block.chunk.in_column(columns_of_tokens()), cut);
    } else {
      lay_out_line(std::move(pieces));
    }

    const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
    if (reading_.boundaries == Boundaries::kPositions) {
      cut_at_positions(portion.line, portion.columns.back(), cut);
      portion.columns.pop_back();
    }
    if (const auto rows = reading_.exclusions->rows_in(portion.block); !rows.empty()) {
      for (Piece& piece : portion.line)
        piece.excluded = std::ranges::binary_search(rows, piece.row);
    }
    portion.line.shrink_to_fit();
    compact(portion, cut.packing == Packing::kConcat ? kMaxSliceTokens : cut.seq_len,
            *workspace.pool);
    portion.bytes = std::ssize(portion.line) * int64_t{sizeof(Piece)};
    for (const Values& column : portion.columns) portion.bytes += column.buffer.capacity();
  }

  Pieces decode_columns(std::vector<Values>& columns, Workspace& workspace) {
    Pieces pieces;
    for (int32_t column = 0; column < columns_of_tokens(); ++column) {
      Slice slice = reads_[column]->decode(workspace);
      if (column == 0) {
        pieces = std::move(slice.pieces);
      } else if (pieces != slice.pieces) {
        Workspace aside(workspace.stop);
        refuse_misaligned(blocks_.store(), result_->block.chunk.in_column(column), aside);
      }
      columns.push_back(std::move(slice.values));
    }
    return pieces;
  }

  const Reading& reading_;
  const Blocks& blocks_;
  const Ring& ring_;
  Portion portion_;
  PortionOptions options_;
  std::unique_ptr<TokenPortion> result_;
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
  const Cut& cut = blocks.cut();
  const auto [tokens, documents] = estimate(blocks, portion.part.block, portion.line.size());
  const int64_t splits = cut.packing == Packing::kBestFit ? portion.line.size() : 1;
  const int64_t kept = std::min(tokens, offsets_of(portion.line, cut).size() + 1);
  return ((documents + splits) * int64_t{sizeof(Piece)}) +
         values_bytes(blocks.block(portion.part.block).chunk, kept);
}

int64_t token_loading_bytes(const Blocks& blocks) {
  constexpr int64_t kSamples = 256;
  const int64_t count = std::ssize(*blocks.starts()) - 1;
  int64_t most = 0;
  for (int64_t block = 0; block < count; block += divide_up(count, kSamples)) {
    const Block where = blocks.block(block);
    const int64_t in_chunk = along(blocks.cut().axis(), where.chunk.end());
    int64_t bytes = lay_out_bytes(blocks, block, false);
    for (const Column& column : where.chunk.file->columns) {
      bytes +=
          scale(column.chunks[where.chunk.row_group].stored_bytes, where.range.size(), in_chunk);
    }
    most = std::max(most, bytes);
  }
  return most;
}

std::unique_ptr<Fetched> fetch_token_portion(const Reading& reading, const Ring& ring,
                                             const Portion& portion, PortionOptions options,
                                             Workspace& workspace) {
  return std::make_unique<FetchedTokens>(reading, ring, portion, options, workspace);
}

}  // namespace tokenlane
