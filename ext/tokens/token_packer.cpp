#include "tokens/token_packer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tokens/kept_chunk.h"
#include "tokens/line.h"

namespace tokenlane {
namespace {

// Writes one batch, row after row.
class BatchWriter {
 public:
  BatchWriter(TokenBatch& batch, const PackOptions& options) : batch_(batch), options_(options) {
    batch_.boundaries.reserve((4 * batch.rows) + 1);
    batch_.origins.reserve(4 * batch.rows);
    batch_.lengths.reserve(batch.rows);
    batch_.sequences.reserve(batch.rows);
    batch_.sources.reserve(batch.rows);
    copies_.reserve(4 * batch.rows);
  }

  void write_row(const Draw& draw, std::span<const Span> spans, const Reading* reading) {
    row_start_ = next_;
    may_go_on_ = false;
    documents_ = 0;
    reading_ = reading;
    offsets_left_ = batch_.width - (options_.lookahead ? 1 : 0);
    for (const Span& span : spans) write_span(draw, span, reading->blocks->cut());
    batch_.lengths.push_back(static_cast<int32_t>(next_ - row_start_));
    batch_.sequences.push_back(draw.sequence);
    batch_.sources.push_back(draw.source);

    const int64_t padding = row_start_ + batch_.width - next_;
    if (padding > 0) {
      begin_piece({});
      fill(padding, options_.pad, [&](size_t i) { return options_.fills[i]; });
    }
  }

  void finish() {
    batch_.boundaries.push_back(static_cast<int32_t>(next_));
    if (batch_.boundaries.size() > kMostCopiesHeld) {
      batch_.boundaries.shrink_to_fit();
      batch_.origins.shrink_to_fit();
    }
    run_copies();
  }

 private:
  static constexpr size_t kMostCopiesHeld = 4096;

  struct Copy {
    const Reading* reading;
    const TokenLot* portion;
    Range values;
    int64_t to;
  };

  void write_span(const Draw& draw, const Span& span, const Cut& cut) {
    const auto& portion = static_cast<const TokenLot&>(*span.contents);
    const Range offsets = offsets_of(span.line, cut);
    // A lookahead's token counts as the next row's.
    const Range own{offsets.begin, offsets.begin + std::min(offsets.size(), offsets_left_)};
    offsets_left_ -= own.size();
    if (portion.loss != Loss::kNone) {
      const int64_t units = std::min(span.line.size(), own.size());
      lose(draw, portion, std::llround(static_cast<double>(units) * portion.tokens_a_unit));
      return;
    }
    const Piece* const end = portion.line.data() + portion.line.size();
    const Piece* piece = portion.piece_at(offsets.begin);
    // Where one portion ends and the next begins must not show.
    bool goes_on =
        may_go_on_ && !span.starts_piece && (piece->line_offset < offsets.begin || piece->goes_on);
    for (; piece != end && piece->line_offset < offsets.end; ++piece, goes_on = false) {
      Range used = Range{0, piece->size()}.within(
          {offsets.begin - piece->line_offset, offsets.end - piece->line_offset});
      if (piece->excluded) {
        lose(draw, portion, std::min(used.end, own.end - piece->line_offset) - used.begin);
        continue;
      }
      if (cut.packing != Packing::kConcat) {
        used.end = std::min(used.end, cut.longest_piece());
        if (used.end < piece->size()) overflow(portion, *piece, cut);
      }
      if (cut.packing == Packing::kBestFit && !cut.bins_as_concat &&
          piece->start == cut.longest_piece()) {
        ++batch_.split_documents;
      }
      if (!goes_on) begin_document(portion, *piece, used.begin, cut);
      may_go_on_ = true;

      const Range stored = used.within({0, piece->tokens});
      const Range values{piece->first_value + stored.begin, piece->first_value + stored.end};
      write_stored(portion, values, draw.sequence, piece->line_offset - offsets.begin);
      if (used.end > piece->tokens) {
        fill(1, cut.eos.value_or(0), [&](size_t i) { return reading_->aligned[i].at_eos; });
      }
    }
  }

  void write_values(const TokenLot& portion, Range values) {
    copies_.push_back({reading_, &portion, values, next_});
    if (copies_.size() == kMostCopiesHeld) run_copies();
    next_ += values.size();
  }

  // A piece's values, whose room begins at `offset` in that sequence.
  void write_stored(const TokenLot& portion, Range values, int64_t sequence, int64_t offset) {
    const std::optional<Filling>& filling = reading_->filling;
    std::optional<Infilled> parts;
    if (filling) parts = filling->draw(portion.columns[0], values, options_.seed, sequence, offset);
    if (!filling || !parts) {
      write_values(portion, values);
      return;
    }
    const auto write_after = [&](int32_t sentinel, Range values) {
      fill(1, sentinel, [&](size_t i) {
        return reading_->aligned[i].column == 0 ? sentinel : reading_->aligned[i].at_eos;
      });
      write_values(portion, values);
    };
    batch_.infilled.push_back(std::ssize(batch_.origins) - 1);
    write_values(portion, parts->head);
    write_after(filling->prefix, parts->prefix);
    write_after(filling->suffix, parts->suffix);
    write_after(filling->middle, parts->middle);
    write_values(portion, parts->tail);
  }

  void lose(const Draw& draw, const TokenLot& portion, int64_t tokens) {
    const Block& block = portion.block;
    may_go_on_ = false;
    batch_.losses.push_back(
        {draw.source, block.file, block.chunk.row_group, tokens, portion.damage});
  }

  // From that token of the piece on.
  void begin_document(const TokenLot& portion, const Piece& piece, int64_t first, const Cut& cut) {
    if (++documents_ > cut.max_documents && cut.max_documents > 0) crowded(portion, piece, cut);
    if (piece.follows_gap) batch_.after_gaps.push_back(std::ssize(batch_.origins));
    const int64_t file = portion.block.file;
    begin_piece(piece.row < 0
                    ? PieceOrigin{file}
                    : PieceOrigin{file, portion.first_row + piece.row, piece.start + first});
  }

  void begin_piece(const PieceOrigin& origin) {
    batch_.boundaries.push_back(static_cast<int32_t>(next_));
    batch_.origins.push_back(origin);
  }

  void fill(int64_t count, int32_t token, const auto& aligned_value) {
    std::fill_n(batch_.tokens.data<int32_t>() + next_, count, token);
    for (size_t i = 0; i < batch_.aligned.size(); ++i) {
      const int64_t depth = options_.depths[i];
      std::fill_n(batch_.aligned[i].data<int32_t>() + (next_ * depth), count * depth,
                  aligned_value(i));
    }
    next_ += count;
  }

  static void prefetch(const Copy& copy) {
    constexpr int64_t kCacheLine = 64;
    const Values& tokens = copy.portion->columns.front();
    const int64_t bytes = std::min(copy.values.size() * tokens.item_bytes(), 4 * kKiB);
    for (int64_t i = 0; i < bytes; i += kCacheLine) {
      __builtin_prefetch(tokens.at(copy.values.begin) + i);
    }
  }

  void run_copies() {
    for (size_t i = 0; i < copies_.size(); ++i) {
      // Each piece is somewhere else in memory, where no prefetcher of the CPU would look.
      if (i + 2 < copies_.size()) prefetch(copies_[i + 2]);
      run(copies_[i]);
    }
    copies_.clear();
  }

  void run(const Copy& copy) {
    const auto write = [&](int32_t column, const Buffer& target, int64_t depth) {
      int32_t* out = target.data<int32_t>() + (copy.to * depth);
      if (column == Aligned::kOnes) {
        std::fill_n(out, copy.values.size(), 1);
      } else {
        copy.portion->columns[column].copy(copy.values.begin, copy.values.size(), out);
      }
    };
    write(0, batch_.tokens, 1);
    for (size_t i = 0; i < batch_.aligned.size(); ++i) {
      write(copy.reading->aligned[i].column, batch_.aligned[i], options_.depths[i]);
    }
  }

  void overflow(const TokenLot& portion, const Piece& piece, const Cut& cut) {
    const ChunkRef& chunk = portion.block.chunk;
    const int64_t size = piece.start + piece.size();
    if (!cut.truncate) {
      throw DataError(text(chunk.name(), ", row ", chunk.first_row() + piece.row,
                           " of the file: it has ", size, " tokens",
                           piece.eos ? " with its EOS" : "", ", more than seq_len=", cut.seq_len,
                           cut.sentinels > 0 ? " holds beside the three sentinels of fim" : "",
                           ". Raise seq_len, pass truncate=True, or use packing=\"best_fit\"."));
    }
    ++batch_.truncated_documents;
    batch_.truncated_tokens += size - cut.longest_piece();
  }

  // Bins keep the cap, but know nothing of the documents inside rows that are packed already.
  [[noreturn]] static void crowded(const TokenLot& portion, const Piece& piece, const Cut& cut) {
    throw DataError(text(portion.block.chunk.name(), ", row ", portion.first_row + piece.row,
                         " of the file: it is packed already, and gives its sequence more than",
                         " max_documents=", cut.max_documents, ". Raise that, or leave it out."));
  }

  TokenBatch& batch_;
  const PackOptions& options_;
  std::vector<Copy> copies_;
  // Of the current row.
  const Reading* reading_ = nullptr;
  int64_t row_start_ = 0;
  int64_t offsets_left_ = 0;
  int64_t documents_ = 0;
  bool may_go_on_ = false;  // Whether its last piece is there, for the next to continue.
  int64_t next_ = 0;
};

}  // namespace

void TokenBatch::count(Meter& meter) const {
  meter.padding_tokens += (rows * width) - std::reduce(lengths.begin(), lengths.end(), int64_t{0});
  meter.split_documents += split_documents;
  meter.truncated_documents += truncated_documents;
  meter.truncated_tokens += truncated_tokens;
}

int64_t TokenPacker::lot_bytes(int32_t source, int64_t block, int64_t units) const {
  return token_lot_bytes(*sources_[source].blocks, block, units);
}

int64_t TokenPacker::batch_bytes(int64_t rows, int64_t length) const {
  const int64_t buffers = std::reduce(options_.depths.begin(), options_.depths.end(), int64_t{1});
  return buffers * BufferPool::capacity_for(rows * width(length) * int64_t{sizeof(int32_t)});
}

Overheads TokenPacker::overheads(int64_t rows, int64_t length) const {
  Overheads most;
  for (const Reading& source : sources_) {
    const auto& blocks = source.blocks;
    const int64_t pieces = scale(blocks->documents(), rows * length, blocks->starts()->back());
    const int64_t boundaries =
        std::min(pieces, rows * width(length)) * int64_t{sizeof(int32_t) + sizeof(PieceOrigin)};
    most = {std::max(most.loading_bytes, token_loading_bytes(*blocks)),
            std::max(most.batch_bytes, boundaries),
            most.kept_bytes + (source.kept ? bytes_to_keep(*blocks).value_or(0) : 0)};
  }
  return most;
}

int TokenPacker::requests_in_flight() const {
  int most = 0;
  for (const auto& source : sources_) {
    most = std::max(most, source.blocks->store().requests_in_flight());
  }
  return most;
}

std::unique_ptr<Fetched> TokenPacker::fetch(Portion& portion, Workspace& workspace) const {
  return fetch_token_portion(sources_[portion.source], portion,
                             {options_.trace, options_.pad_damage, rows_ahead_.get()}, workspace);
}

std::shared_ptr<Batch> TokenPacker::pack(const BatchPlan& plan, Workspace& workspace) const {
  auto batch = std::make_shared<TokenBatch>();
  batch->step = plan.step;
  batch->rows_ahead = rows_ahead_;
  batch->rows = std::ssize(plan.rows);
  batch->width = width(plan.length);
  const int64_t bytes = batch->rows * batch->width * int64_t{sizeof(int32_t)};
  batch->tokens = workspace.pool->take(bytes);
  for (const int64_t depth : options_.depths) {
    batch->aligned.push_back(workspace.pool->take(bytes * depth));
  }

  // Each lane's portion has left the CPU's caches since its last row. Fetch them side by side.
  for (const Span& span : plan.spans) __builtin_prefetch(span.contents);
  for (const Span& span : plan.spans) static_cast<const TokenLot*>(span.contents)->prefetch();

  BatchWriter writer(*batch, options_);
  auto first = plan.spans.begin();
  for (int32_t row = 0; row < batch->rows; ++row) {
    const Draw& draw = plan.rows[row];
    const auto last =
        std::find_if(first, plan.spans.end(), [&](const Span& span) { return span.row != row; });
    writer.write_row(draw, {first, last}, first == last ? nullptr : &sources_[draw.source]);
    first = last;
  }
  writer.finish();
  return batch;
}

int64_t TokenPacker::width(int64_t length) const {
  return offsets_of({0, length}, sources_[0].blocks->cut()).size() + lookahead();
}

}  // namespace tokenlane
