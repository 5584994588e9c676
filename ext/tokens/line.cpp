#include "tokens/line.h"

#include <algorithm>

namespace tokenlane {
namespace {

// So many pieces of those sizes, in bins. Throws DataError unless they make so many units.
Fit fit_all(int64_t count, const auto& size_of, const Blocks& blocks, int64_t block,
            int64_t units) {
  const ChunkRef chunk = blocks.block(block).chunk;
  int64_t tokens = 0;
  LargeVector<int32_t> lengths(count);
  for (int64_t i = 0; i < count; ++i) {
    tokens += size_of(i);
    lengths[i] = static_cast<int32_t>(size_of(i));
  }
  if (tokens > kMaxSliceTokens) throw too_many_tokens(chunk, tokens);
  Fit fit = fit_documents(lengths, blocks.cut().bin_rules());
  if (fit.bins * blocks.cut().units_a_bin() != units) {
    throw DataError(text(chunk.name(), ": its rows do not have the lengths that were indexed.",
                         " Delete the cached index and start again."));
  }
  std::ranges::sort(fit.items, {}, [](const Fitted& it) { return std::pair(it.bin, it.offset); });
  return fit;
}

// What each document has in common with each run of their tokens.
LargeVector<Piece> cut_out(const Pieces& documents, std::span<const Range> runs) {
  LargeVector<Piece> fragments;
  int64_t start = 0;
  for (int64_t i = 0; i < documents.size(); start += documents[i++].size()) {
    const Range all{start, start + documents[i].size()};
    for (; !runs.empty() && runs.front().begin < all.end; runs = runs.subspan(1)) {
      const Range own = runs.front().within(all);
      fragments.push_back(cut_from(documents[i], {own.begin - start, own.end - start}));
      if (runs.front().end > all.end) break;
    }
  }
  return fragments;
}

}  // namespace

Piece cut_from(const Piece& piece, Range within) {
  Piece cut = piece;
  cut.line_offset += within.begin;
  cut.start += within.begin;
  cut.first_value += static_cast<int32_t>(within.begin);
  cut.tokens = static_cast<int32_t>(std::min<int64_t>(within.end, piece.tokens) - within.begin);
  cut.eos = within.end > piece.tokens;
  return cut;
}

Range offsets_of(Range units, const Cut& cut) {
  if (cut.packing == Packing::kConcat || cut.bins_as_concat) return units;
  return {units.begin * cut.seq_len, units.end * cut.seq_len};
}

SliceRequest request_for(const Blocks& blocks, int64_t block, Range units) {
  const auto [file, chunk, whole] = blocks.block(block);
  const Cut& cut = blocks.cut();
  // Any document of a block can be in any of its bins.
  const Range range = cut.packing == Packing::kBestFit
                          ? whole
                          : Range{whole.begin + units.begin, whole.begin + units.end};
  return {chunk, cut.axis(), range, false, cut.block_tokens};
}

Fit fit_block(const Pieces& documents, const Blocks& blocks, int64_t block) {
  const auto size_of = [&](int64_t i) {
    return int64_t{documents[i].tokens} + (blocks.cut().eos ? 1 : 0);
  };
  return fit_all(documents.size(), size_of, blocks, block, blocks.units_in(block));
}

Layout::Layout(Pieces pieces, const Blocks& blocks, int64_t block, Range units, const Fit* fit,
               const Fragments& fragments)
    : pieces_(std::move(pieces)),
      cut_(blocks.cut()),
      units_(units),
      fit_(fit != nullptr && fragments.tokens.empty() ? *fit : own_fit_) {
  if (cut_.packing != Packing::kConcat && cut_.eos) pieces_.with_eos = pieces_.size();
  if (!fragments.tokens.empty()) {
    fragments_ = cut_out(pieces_, fragments.tokens);
    const auto size_of = [&](int64_t i) { return fragments_[i].size(); };
    if (cut_.packing == Packing::kBestFit) {
      own_fit_ = fit_all(std::ssize(fragments_), size_of, blocks, block, fragments.units);
    } else if (std::ssize(fragments_) != fragments.units) {
      throw misplaced_rows(blocks.block(block).chunk);
    }
    return;
  }
  if (cut_.packing == Packing::kBestFit) {
    if (fit == nullptr) own_fit_ = fit_block(pieces_, blocks, block);
    return;
  }
  if (cut_.packing == Packing::kConcat) {
    edges_.resize(pieces_.size() + 1, units.begin);
    for (int64_t i = 0; i < pieces_.size(); ++i) edges_[i + 1] = edges_[i] + pieces_[i].size();
  }
  if ((edges_.empty() ? units.begin + pieces_.size() : edges_.back()) != units.end) {
    throw misplaced_rows(blocks.block(block).chunk);
  }
}

LargeVector<Piece> Layout::line_of(const Lot& takes) const {
  LargeVector<Piece> line;
  line.reserve(count_pieces(takes));
  for (const Take& take : takes) {
    if (cut_.packing == Packing::kConcat) {
      add_tokens(take, line);
    } else if (cut_.packing == Packing::kBestFit) {
      add_bin(take, line);
    } else {
      line.push_back(piece(take.first - units_.begin));
      line.back().line_offset = take.at * cut_.seq_len;
    }
  }
  return line;
}

size_t Layout::count_pieces(const Lot& takes) const {
  size_t count = 0;
  for (const Take& take : takes)
    count += cut_.packing == Packing::kConcat ? pieces_in(take).size() : 1;
  return count;
}

Range Layout::pieces_in(const Take& take) const {
  const auto first = std::ranges::upper_bound(edges_, take.units().begin) - 1;
  const auto end =
      std::find_if(first, edges_.end(), [&](int64_t it) { return it >= take.units().end; });
  return {first - edges_.begin(), end - edges_.begin()};
}

void Layout::add_tokens(const Take& take, LargeVector<Piece>& line) const {
  const Range units = take.units();
  const Range numbers = pieces_in(take);
  for (int64_t i = numbers.begin; i < numbers.end; ++i) {
    const Range own = units.within({edges_[i], edges_[i + 1]});
    Piece piece = cut_from(pieces_[i], {own.begin - edges_[i], own.end - edges_[i]});
    piece.line_offset = take.at + own.begin - units.begin;
    piece.goes_on = take.goes_on && piece.start > 0;
    piece.follows_gap = take.follows_gap && i == numbers.begin;
    line.push_back(piece);
  }
}

void Layout::add_bin(const Take& take, LargeVector<Piece>& line) const {
  const int64_t bin = take.first / cut_.units_a_bin();
  for (const Fitted& item : std::ranges::equal_range(fit_.items, bin, {}, &Fitted::bin)) {
    // As with Packing::kRows, one that is too long stays whole until it is packed.
    const Piece document = piece(item.document);
    const int64_t end = int64_t{item.start} + item.size - cut_.sentinels;
    const Range own{item.start, std::min(end, document.size())};  // Without room for padding.
    line.push_back(cut_.truncate ? document : cut_from(document, own));
    line.back().line_offset = offsets_of({take.at, take.at}, cut_).begin + item.offset;
    line.back().follows_gap = cut_.bins_as_concat && !fragments_.empty();
  }
}

int64_t lay_out_bytes_a_document(Packing packing) {
  // The entries count twice, since their vector doubles as it grows.
  const size_t place = packing == Packing::kBestFit ? sizeof(Fitted) : sizeof(int64_t);
  return static_cast<int64_t>((2 * sizeof(Pieces::Entry)) + sizeof(int32_t) + place);
}

}  // namespace tokenlane
