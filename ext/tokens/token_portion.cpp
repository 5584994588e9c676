#include "tokens/token_portion.h"

#include <algorithm>
#include <optional>

#include "tokens/boundaries.h"
#include "tokens/kept_chunk.h"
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

// What decoding a whole block and laying it out take beside the portion that is kept.
int64_t lay_out_bytes(const Blocks& blocks, int64_t block, bool keeps_all_values) {
  const Estimate whole = estimate(blocks, block, blocks.units_in(block));
  return (whole.documents * lay_out_bytes_a_document(blocks.cut().packing)) +
         (keeps_all_values ? 0 : values_bytes(blocks.block(block).chunk, whole.tokens));
}

// No piece gives a batch more than a sequence, unless sequences cut it.
int32_t tokens_used(const Piece& piece, const Cut& cut) {
  if (cut.packing == Packing::kConcat) return piece.tokens;
  return static_cast<int32_t>(std::min<int64_t>(piece.tokens, cut.seq_len));
}

int64_t tokens_used(const LargeVector<Piece>& line, const Cut& cut) {
  int64_t tokens = 0;
  for (const Piece& piece : line) tokens += tokens_used(piece, cut);
  return tokens;
}

// Gives the portion the values that its line uses, in buffers of their own size.
void copy_values(std::span<const Values> columns, TokenPortion& portion, const Cut& cut,
                 BufferPool& pool) {
  const int64_t tokens = tokens_used(portion.line, cut);
  for (const Values& column : columns) {
    const int64_t item_bytes = column.item_bytes();
    portion.columns.push_back({pool.take(tokens * item_bytes), column.narrow});
    uint8_t* out = portion.columns.back().buffer.data();
    for (const Piece& piece : portion.line) {
      out = std::copy_n(column.at(piece.first_value), tokens_used(piece, cut) * item_bytes, out);
    }
  }
  int32_t next = 0;
  for (Piece& piece : portion.line) {
    piece.first_value = std::exchange(next, next + tokens_used(piece, cut));
  }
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
    excluded_ = reading.exclusions->in(result_->block);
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

  void meet_damage(const std::string& fault) {
    const std::string message = fault + what_goes_with_it();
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

  // The bins of joined row groups take the lengths of all.
  [[nodiscard]] std::string what_goes_with_it() const {
    const Block& block = result_->block;
    const IndexedFile& stored = *blocks_.stored().files[block.file];
    const int64_t row = block.chunk.first_row();
    const int32_t first = place_of(stored, row).row_group;
    const int32_t last = place_of(stored, row + block.chunk.chunk().rows - 1).row_group;
    if (first == last) return "";
    return text(" Row groups ", first, " to ", last, " are packed together, so all are lost with",
                " it, and only excluding them all passes over it.");
  }

  void fetch(Workspace& workspace) {
    const Block& block = result_->block;
    if (reading_.kept) {
      kept_ = reading_.kept->get<KeptChunk>(block.chunk, workspace.stop,
                                            [&] { return KeptChunk(reading_, block, workspace); });
      if (!kept_->is_damaged) return;
    }
    SliceRequest request = request_for(blocks_, portion_.part);
    request.need_rows = options_.need_rows || excluded_ != nullptr;
    const int64_t number = portion_.part.block;
    const bool keeps_all_values =
        portion_.line.size() == blocks_.units_in(number) && blocks_.cut().packing != Packing::kRows;
    reads_.emplace(reading_, request, lay_out_bytes(blocks_, number, keeps_all_values), workspace);
  }

  void fill(TokenPortion& portion, Workspace& workspace) {
    DecodedRange own = reads_ ? reads_->decode(workspace) : DecodedRange();
    const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
    const Cut& cut = blocks_.cut();
    std::span<const Values> columns = reads_ ? own.columns : kept_->whole.columns;
    if (reads_) {
      portion.line = line_of(std::move(own.pieces), own.lengths, nullptr);
    } else {
      auto [pieces, first_value] =
          kept_->cut_out(cut.axis(), request_for(blocks_, portion_.part).range);
      const Fit* fit = kept_->fits.empty() ? nullptr : &kept_->fits.at(portion_.part.block);
      portion.line = line_of(std::move(pieces), kept_->whole.lengths, fit);
      for (Piece& piece : portion.line) piece.first_value += first_value;
    }
    if (reading_.boundaries == Boundaries::kPositions) {
      cut_at_positions(portion.line, columns.back(), cut);
      columns = columns.first(columns.size() - 1);
    }
    if (excluded_ != nullptr) {
      for (Piece& piece : portion.line) piece.excluded = excluded_->has(piece.row);
    }
    portion.line.shrink_to_fit();

    const int64_t used_bytes = tokens_used(portion.line, cut) * columns[0].item_bytes();
    if (reads_ && BufferPool::capacity_for(used_bytes) * 8 >= columns[0].buffer.capacity() * 7) {
      own.columns.resize(columns.size());
      portion.columns = std::move(own.columns);
    } else {
      copy_values(columns, portion, cut, *workspace.pool);
    }
    portion.bytes = std::ssize(portion.line) * int64_t{sizeof(Piece)};
    portion.room_for_line = workspace.pool->make_room_for(portion.bytes);
    for (const Values& column : portion.columns) portion.bytes += column.buffer.capacity();
  }

  LargeVector<Piece> line_of(Pieces pieces, const Slice& lengths, const Fit* fit) const {
    const Range offsets = offsets_of(portion_.line, blocks_.cut());
    if (reading_.boundaries != Boundaries::kLengths) {
      return lay_out(std::move(pieces), blocks_, ring_, portion_.part, offsets, fit);
    }
    LargeVector<Piece> line = lay_out(pieces, blocks_, ring_, portion_.part, offsets, fit);
    const auto column = static_cast<int32_t>(blocks_.index().columns.size() - 1);
    cut_at_lengths(line, pieces, lengths, result_->block.chunk.in_column(column), blocks_.cut());
    return line;
  }

  const Reading& reading_;
  const Blocks& blocks_;
  const Ring& ring_;
  Portion portion_;
  PortionOptions options_;
  std::unique_ptr<TokenPortion> result_;
  const ExcludedRows* excluded_ = nullptr;
  // The values come from the reads if there are any, and else from the kept chunk.
  std::optional<ColumnReads> reads_;
  std::shared_ptr<const KeptChunk> kept_;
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
