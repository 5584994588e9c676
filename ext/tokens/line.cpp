#include "tokens/line.h"

#include <algorithm>
#include <numeric>

#include "tokens/best_fit.h"

namespace tokenlane {
namespace {

// Some of a piece; `within` counts its added EOS too.
Piece cut_from(const Piece& piece, Range within) {
  Piece cut = piece;
  cut.line_offset += within.begin;
  cut.start += within.begin;
  cut.first_value += static_cast<int32_t>(within.begin);
  cut.tokens = static_cast<int32_t>(std::min<int64_t>(within.end, piece.tokens) - within.begin);
  cut.eos = within.end > piece.tokens;
  return cut;
}

std::vector<Piece> lay_out_bins(const std::vector<Piece>& documents, const Blocks& blocks,
                                const Part& part, std::optional<Random> random) {
  std::vector<int64_t> lengths(documents.size());
  std::ranges::transform(documents, lengths.begin(), &Piece::size);
  const int64_t seq_len = blocks.cut().seq_len;
  const Fit fit = fit_documents(lengths, seq_len);
  if (fit.bins != blocks.units_in(part.block)) {
    throw DataError(text(blocks.block(part.block).chunk.name(), ": its rows no longer have the",
                         " lengths that were indexed. Delete the cached index and start again."));
  }

  std::vector<int64_t> bins(part.units.size());
  std::iota(bins.begin(), bins.end(), 0);
  if (random) random->shuffle(std::span(bins));
  std::vector<int64_t> unit_of(bins.size());
  for (int64_t unit = 0; unit < std::ssize(bins); ++unit) unit_of[bins[unit]] = unit;

  std::vector<Piece> line;
  for (const Fitted& item : fit.items) {
    if (!part.units.holds(item.bin)) continue;
    line.push_back(cut_from(documents[item.document], item.tokens));
    line.back().line_offset = (unit_of[item.bin - part.units.begin] * seq_len) + item.offset;
  }
  std::ranges::sort(line, {}, &Piece::line_offset);
  return line;
}

}  // namespace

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

std::vector<Piece> lay_out(std::vector<Piece> pieces, const Blocks& blocks, const Ring& ring,
                           const Part& part) {
  const Cut& cut = blocks.cut();
  std::optional<Random> random = ring.random_for_pieces(part);
  if (cut.packing != Packing::kConcat) {
    for (Piece& document : pieces) document.eos = cut.eos.has_value();
  }
  if (cut.packing == Packing::kBestFit) return lay_out_bins(pieces, blocks, part, random);

  if (random) random->shuffle(std::span(pieces));
  int64_t offset = 0;
  for (Piece& piece : pieces) {
    piece.line_offset = offset;
    offset += cut.packing == Packing::kRows ? cut.seq_len : piece.size();
  }
  if (offset != offsets_of(part.units, cut).size())
    throw misplaced_rows(blocks.block(part.block).chunk);
  return pieces;
}

void trim(std::vector<Piece>& line, Range offsets, const Cut& cut) {
  std::vector<Piece> kept;
  for (const Piece& piece : line) {
    if (cut.packing != Packing::kConcat) {
      if (offsets.holds(piece.line_offset)) kept.push_back(piece);
      continue;
    }
    const Range within = offsets.within({piece.line_offset, piece.line_offset + piece.size()});
    if (within.empty()) continue;
    kept.push_back(
        cut_from(piece, {within.begin - piece.line_offset, within.end - piece.line_offset}));
    kept.back().trimmed = within.begin > piece.line_offset;
  }
  kept.shrink_to_fit();
  line = std::move(kept);
}

}  // namespace tokenlane
