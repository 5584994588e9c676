#include "tokens/token_portion.h"

#include <algorithm>
#include <optional>

#include "tokens/boundaries.h"
#include "tokens/eos_count.h"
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

// Gives the lot the values that its line uses, in buffers of their own size.
void copy_values(std::span<const Values> columns, TokenLot& lot, const Cut& cut, BufferPool& pool) {
  const int64_t tokens = tokens_used(lot.line, cut);
  for (const Values& column : columns) {
    const int64_t item_bytes = column.item_bytes();
    lot.columns.push_back({pool.take(tokens * item_bytes), column.narrow, column.width});
    uint8_t* out = lot.columns.back().buffer.data();
    for (const Piece& piece : lot.line) {
      out = std::copy_n(column.at(piece.first_value), tokens_used(piece, cut) * item_bytes, out);
    }
  }
  int32_t next = 0;
  for (Piece& piece : lot.line) {
    piece.first_value = std::exchange(next, next + tokens_used(piece, cut));
  }
}

class FetchedTokens final : public Fetched {
 public:
  FetchedTokens(const Reading& reading, Portion& portion, PortionOptions options,
                Workspace& workspace)
      : reading_(reading),
        blocks_(*reading.blocks),
        portion_(portion),
        options_(options),
        block_(blocks_.block(portion.block)),
        fragments_(portion.fragments()),
        units_(reads_all() ? portion.units : portion.needed()),
        excluded_(reading.exclusions->in(block_)) {
    if (reading.exclusions->has_all_of(block_)) loss_ = Loss::kExcluded;
    unless_lost([&] { fetch(workspace); });
  }

  std::vector<std::unique_ptr<Contents>> decode(Workspace& workspace) override {
    std::vector<std::unique_ptr<Contents>> lots;
    unless_lost([&] { lots = fill(workspace); });
    while (lots.size() < portion_.lot_count) lots.push_back(lost_lot());
    return lots;
  }

 private:
  // A bad id must lose the same tokens in every job, and fragments are found among all documents.
  [[nodiscard]] bool reads_all() const { return options_.pad_damage || !fragments_.tokens.empty(); }

  // Takes a step. What it finds wrong with the bytes loses the portion, or says how it could.
  void unless_lost(const auto& step) try {
    if (loss_ == Loss::kNone) step();
  } catch (const DataError& error) {
    meet_damage(error.what());
  } catch (const Malformed& error) {
    meet_damage(text(block_.chunk.name(), ": ", error.what(), "."));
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
    loss_ = Loss::kDamaged;
    damage_ = message;
  }

  [[nodiscard]] std::unique_ptr<TokenLot> lost_lot() const {
    auto lot = std::make_unique<TokenLot>();
    lot->block = block_;
    lot->loss = loss_;
    lot->damage = damage_;
    const Cut& cut = blocks_.cut();
    if (cut.packing != Packing::kConcat) {
      const Chunk& chunk = block_.chunk.chunk();
      const int64_t tokens = scale(cut.tokens_in(chunk), block_.range.size(), chunk.documents);
      lot->tokens_a_unit =
          static_cast<double>(tokens) / static_cast<double>(blocks_.units_in(portion_.block));
    }
    return lot;
  }

  // The bins of joined row groups take the lengths of all.
  [[nodiscard]] std::string what_goes_with_it() const {
    const IndexedFile& stored = *blocks_.stored().files[block_.file];
    const int64_t row = block_.chunk.first_row();
    const int32_t first = place_of(stored, row).row_group;
    const int32_t last = place_of(stored, row + block_.chunk.chunk().rows - 1).row_group;
    if (first == last) return "";
    return text(" Row groups ", first, " to ", last, " are packed together, so all are lost with",
                " it, and only excluding them all passes over it.");
  }

  void fetch(Workspace& workspace) {
    if (reading_.kept) {
      kept_ = reading_.kept->get<KeptChunk>(block_.chunk, workspace.stop,
                                            [&] { return KeptChunk(reading_, block_, workspace); });
      if (!kept_->is_damaged) return;
    }
    SliceRequest request = request_for(blocks_, portion_.block, units_);
    request.need_rows = options_.need_rows || excluded_ != nullptr;
    // Any document can be in any bin.
    if (blocks_.cut().packing != Packing::kBestFit && !reads_all()) {
      wanted_ = portion_.taken();
      std::ranges::sort(wanted_, {}, [](Range it) { return std::pair(it.begin, it.end); });
      const int64_t start = block_.range.begin;
      for (Range& range : wanted_) range = {start + range.begin, start + range.end};
      request.wanted = wanted_;
    }
    const bool keeps_all_values = portion_.lot_count == 1 &&
                                  portion_.units_kept == blocks_.units_in(portion_.block) &&
                                  blocks_.cut().packing != Packing::kRows;
    reads_.emplace(reading_, request, lay_out_bytes(blocks_, portion_.block, keeps_all_values),
                   workspace);
  }

  std::vector<std::unique_ptr<Contents>> fill(Workspace& workspace) {
    DecodedRange own = reads_ ? reads_->decode(workspace) : DecodedRange();
    const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
    const Cut& cut = blocks_.cut();
    const DecodedRange& decoded = reads_ ? own : kept_->whole;
    auto [pieces, first_value] =
        reads_ ? KeptChunk::Cutout{std::move(own.pieces)}
               : kept_->cut_out(cut.axis(), request_for(blocks_, portion_.block, units_).range);
    if (reading_.boundaries == Boundaries::kLengths) {
      const auto column = static_cast<int32_t>(blocks_.index().columns.size() - 1);
      check_sums(pieces, decoded.lengths, block_.chunk.in_column(column), cut);
    }
    const int64_t first = block_.chunk.first_row();
    if (options_.rows_ahead != nullptr && pieces.size() > 0) {
      options_.rows_ahead->add({portion_.source, block_.file, first + pieces.entries.front().row,
                                first + pieces.entries.back().row});
    }
    const bool has_fit = !reads_ && !kept_->fits.empty();
    const Layout layout(std::move(pieces), blocks_, portion_.block, units_,
                        has_fit ? &kept_->fits.at(portion_.block) : nullptr, fragments_);

    std::vector<std::unique_ptr<Contents>> lots;
    EosCount ends(reading_.sampled_eos.value_or(0), cut);
    for (const Lot& takes : portion_.lots(layout.edges())) {
      auto lot = std::make_unique<TokenLot>();
      lot->block = block_;
      lot->first_row = first;
      lot->line = layout.line_of(takes);
      for (Piece& piece : lot->line) piece.first_value += first_value;
      const std::span<const Values> columns = mark(lot->line, decoded);
      if (reading_.sampled_eos) ends.add(lot->line, columns[0]);
      const int64_t used_bytes = tokens_used(lot->line, cut) * columns[0].item_bytes();
      if (reads_ && portion_.lot_count == 1 &&
          BufferPool::capacity_for(used_bytes) * 8 >= columns[0].buffer.capacity() * 7) {
        own.columns.resize(columns.size());
        lot->columns = std::move(own.columns);
      } else {
        copy_values(columns, *lot, cut, *workspace.pool);
      }
      lot->bytes = std::ssize(lot->line) * int64_t{sizeof(Piece)};
      lot->room_for_line = workspace.pool->make_room_for(lot->bytes);
      for (const Values& column : lot->columns) lot->bytes += column.buffer.capacity();
      lots.push_back(std::move(lot));
    }
    ends.check(block_.chunk);
    return lots;
  }

  // Cuts the pieces where rows are packed already, and marks those that are excluded. Returns the
  // columns that batches need.
  std::span<const Values> mark(LargeVector<Piece>& line, const DecodedRange& decoded) const {
    std::span<const Values> columns = decoded.columns;
    const size_t with_room = line.size();
    if (reading_.boundaries == Boundaries::kLengths) {
      cut_at_lengths(line, decoded.lengths, blocks_.cut());
    } else if (reading_.boundaries == Boundaries::kStarts) {
      cut_at_starts(line, decoded.lengths, blocks_.cut());
    } else if (reading_.boundaries == Boundaries::kPositions) {
      cut_at_positions(line, columns.back(), blocks_.cut());
      columns = columns.first(columns.size() - 1);
    }
    if (reading_.filling && line.size() > with_room) {
      throw ConfigError(text(block_.chunk.name(), ": its rows are packed already, and have no room",
                             " for the sentinels of fim. Leave it out for this source."));
    }
    if (excluded_ != nullptr) {
      for (Piece& piece : line) piece.excluded = excluded_->has(piece.row);
    }
    line.shrink_to_fit();
    return columns;
  }

  const Reading& reading_;
  const Blocks& blocks_;
  Portion& portion_;
  PortionOptions options_;
  Block block_;
  Fragments fragments_;
  Range units_;  // Those that are read.
  std::vector<Range> wanted_;
  const ExcludedRows* excluded_;
  Loss loss_ = Loss::kNone;
  std::string damage_;
  // The values come from the reads if there are any, and else from the kept chunk.
  std::optional<ColumnReads> reads_;
  std::shared_ptr<const KeptChunk> kept_;
};

}  // namespace

const Piece* TokenLot::piece_at(int64_t offset) const {
  size_t at = last_found.load(std::memory_order_relaxed);
  const auto behind = [&] { return at + 1 < line.size() && line[at + 1].line_offset <= offset; };
  for (int steps = 0; steps < 8 && behind(); ++steps) ++at;
  if (line[at].line_offset > offset || behind()) {
    at = std::ranges::upper_bound(line, offset, {}, &Piece::line_offset) - line.begin() - 1;
  }
  last_found.store(at, std::memory_order_relaxed);
  return &line[at];
}

void TokenLot::prefetch() const {
  const size_t at = last_found.load(std::memory_order_relaxed);
  for (size_t i = at; i < std::min(at + 6, line.size()); i += 2) __builtin_prefetch(&line[i]);
  __builtin_prefetch(columns.data());
}

int64_t token_lot_bytes(const Blocks& blocks, int64_t block, int64_t units) {
  const Cut& cut = blocks.cut();
  const auto [tokens, documents] = estimate(blocks, block, units);
  const int64_t splits = cut.packing == Packing::kBestFit ? units / cut.units_a_bin() : 1;
  const int64_t kept = std::min(tokens, offsets_of({0, units}, cut).size() + 1);
  return ((documents + splits) * int64_t{sizeof(Piece)}) +
         values_bytes(blocks.block(block).chunk, kept);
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

std::unique_ptr<Fetched> fetch_token_portion(const Reading& reading, Portion& portion,
                                             PortionOptions options, Workspace& workspace) {
  return std::make_unique<FetchedTokens>(reading, portion, options, workspace);
}

}  // namespace tokenlane
