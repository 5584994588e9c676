#include "tokens/line.h"

#include <algorithm>
#include <numeric>

namespace tokenlane {
namespace {

LargeVector<int32_t> shuffled_numbers(int64_t count, std::optional<Random> random) {
  LargeVector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (random) random->shuffle(std::span(numbers));
  return numbers;
}

LargeVector<Piece> lay_out_bins(const Pieces& documents, const Fit& fit, const Blocks& blocks,
                                const Part& part, std::optional<Random> random, Range offsets) {
  const LargeVector<int32_t> bins = shuffled_numbers(part.units.size(), random);
  LargeVector<int32_t> unit_of(bins.size());
  for (int32_t unit = 0; unit < std::ssize(bins); ++unit) unit_of[bins[unit]] = unit;

  const auto offset_of = [&](const Fitted& item) {
    return (unit_of[item.bin - part.units.begin] * blocks.cut().seq_len) + item.offset;
  };
  const auto is_wanted = [&](const Fitted& item) {
    return part.units.holds(item.bin) && offsets.holds(offset_of(item));
  };
  LargeVector<Piece> line;
  line.reserve(std::ranges::count_if(fit.items, is_wanted));  // The budget has no room for growth.
  for (const Fitted& item : fit.items) {
    if (!is_wanted(item)) continue;
    // As with Packing::kRows, one that is too long stays whole until it is packed.
    const Piece document = documents[item.document];
    const Range own = item.tokens().within({0, document.size()});  // Without room for padding.
    line.push_back(blocks.cut().truncate ? document : cut_from(document, own));
    line.back().line_offset = offset_of(item);
  }
  std::ranges::sort(line, {}, &Piece::line_offset);
  return line;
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
  if (cut.packing == Packing::kConcat) return units;
  return {units.begin * cut.seq_len, units.end * cut.seq_len};
}

SliceRequest request_for(const Blocks& blocks, const Part& part) {
  const Block block = blocks.block(part.block);
  Range range = block.range;  // Any document of a block can be in any of its bins.
  if (blocks.cut().packing != Packing::kBestFit) {
    range = {block.range.begin + part.units.begin, block.range.begin + part.units.end};
  }
  return {block.chunk, blocks.cut().axis(), range, false, blocks.cut().block_tokens};
}

Fit fit_block(const Pieces& documents, const Blocks& blocks, int64_t block) {
  const ChunkRef chunk = blocks.block(block).chunk;
  int64_t tokens = 0;
  LargeVector<int32_t> lengths(documents.size());
  for (int64_t i = 0; i < documents.size(); ++i) {
    const int64_t size = int64_t{documents[i].tokens} + (blocks.cut().eos ? 1 : 0);
    tokens += std::max(size, blocks.cut().size_in_bins(size));
    lengths[i] = static_cast<int32_t>(blocks.cut().size_in_bins(size));
  }
  if (tokens > kMaxSliceTokens) throw too_many_tokens(chunk, tokens);
  Fit fit = fit_documents(lengths, blocks.cut().seq_len);
  if (fit.bins != blocks.units_in(block)) {
    throw DataError(text(chunk.name(), ": its rows do not have the lengths that were indexed.",
                         " Delete the cached index and start again."));
  }
  return fit;
}

LargeVector<Piece> lay_out(Pieces pieces, const Blocks& blocks, const Ring& ring, const Part& part,
                           Range offsets, const Fit* fit) {
  const Cut& cut = blocks.cut();
  const std::optional<Random> random = ring.random_for_pieces(part);
  if (cut.packing != Packing::kConcat && cut.eos) pieces.with_eos = pieces.size();
  if (fit != nullptr) return lay_out_bins(pieces, *fit, blocks, part, random, offsets);
  if (cut.packing == Packing::kBestFit) {
    return lay_out_bins(pieces, fit_block(pieces, blocks, part.block), blocks, part, random,
                        offsets);
  }

  const bool rows = cut.packing == Packing::kRows;
  if ((rows ? pieces.size() : pieces.tokens() + pieces.with_eos) != part.units.size()) {
    throw misplaced_rows(blocks.block(part.block).chunk);
  }
  LargeVector<Piece> line;
  if (offsets.size() == offsets_of(part.units, cut).size()) line.reserve(pieces.size());
  int64_t next = 0;
  for (const int32_t number : shuffled_numbers(pieces.size(), random)) {
    if (next >= offsets.end) break;
    Piece piece = pieces[number];
    piece.line_offset = next;
    next += rows ? cut.seq_len : piece.size();
    const Range kept = offsets.within({piece.line_offset, next});
    if (kept.empty()) continue;
    if (!rows) {
      const int64_t dropped = kept.begin - piece.line_offset;
      piece = cut_from(piece, {dropped, dropped + kept.size()});
      piece.trimmed = dropped > 0;
    }
    line.push_back(piece);
  }
  return line;
}

int64_t lay_out_bytes_a_document(Packing packing) {
  // The entries count twice, since their vector doubles as it grows.
  const size_t fitting = packing == Packing::kBestFit ? sizeof(Fitted) : 0;
  return static_cast<int64_t>((2 * sizeof(Pieces::Entry)) + sizeof(int32_t) + fitting);
}

}  // namespace tokenlane
