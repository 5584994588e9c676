#include "tokens/kept_chunk.h"

#include <algorithm>
#include <ranges>

#include "tokens/line.h"

namespace tokenlane {

KeptChunk::KeptChunk(const Reading& reading, const Block& block, Workspace& workspace) {
  const Blocks& blocks = *reading.blocks;
  const SliceRequest all{block.chunk, Axis::kTokens, {0, block.chunk.chunk().tokens}, true};
  try {
    whole = ColumnReads(reading, all, 0, workspace).decode(workspace);
    const Axis axis = blocks.cut().axis();
    if (whole.pieces.tokens() != all.range.size() ||
        (axis != Axis::kTokens && whole.pieces.size() != block.chunk.chunk().documents)) {
      throw misplaced_rows(block.chunk);
    }
    if (blocks.cut().packing != Packing::kBestFit) return;
    const Stopwatch stopwatch(*workspace.meter, Activity::kPack);
    const Range numbers = blocks.blocks_of(block.file, block.chunk.row_group);
    for (int64_t number = numbers.begin; number < numbers.end; ++number) {
      fits[number] = fit_block(cut_out(axis, blocks.block(number).range).pieces, blocks, number);
    }
    return;
  } catch (const DataError&) {
    is_damaged = true;
  } catch (const Malformed&) {
    is_damaged = true;
  }
  whole = {};
}

KeptChunk::Cutout KeptChunk::cut_out(Axis axis, Range range) const {
  const auto& entries = whole.pieces.entries;
  const auto value_at = [&](int64_t document) -> int64_t {
    return document == 0 ? 0 : entries[document - 1].end_value;
  };
  const auto start_of = [&](int64_t document) {
    return along(axis, {.tokens = value_at(document), .documents = document});
  };
  const auto documents = std::views::iota(int64_t{0}, std::ssize(entries) + 1);
  const int64_t first = *std::ranges::upper_bound(documents, range.begin, {}, start_of) - 1;
  const int64_t end = *std::ranges::lower_bound(documents, range.end, {}, start_of);

  Cutout cutout{{.first_start = range.begin - start_of(first)}};
  cutout.first_value = static_cast<int32_t>(value_at(first) + cutout.pieces.first_start);
  cutout.pieces.entries.assign(entries.begin() + first, entries.begin() + end);
  for (Pieces::Entry& entry : cutout.pieces.entries) entry.end_value -= cutout.first_value;
  int64_t cut_off = start_of(end) - range.end;
  if (axis == Axis::kTokensAndEos) {
    cutout.pieces.with_eos = end - first - (cut_off > 0 ? 1 : 0);
    cut_off = std::max<int64_t>(cut_off - 1, 0);
  }
  cutout.pieces.entries.back().end_value -= static_cast<int32_t>(cut_off);
  return cutout;
}

std::optional<int64_t> bytes_to_keep(const Blocks& blocks) {
  constexpr int64_t kMostTokens = int64_t{1} << 27;
  int64_t kept = 0;
  int64_t most_fetched = 0;
  for (int64_t number = 0; number + 1 < std::ssize(*blocks.starts()); ++number) {
    const Block block = blocks.block(number);
    const Chunk& chunk = block.chunk.chunk();
    if (block.range.begin > 0) continue;
    if (chunk.tokens > kMostTokens) return std::nullopt;
    kept += values_bytes(block.chunk, chunk.tokens) +
            (chunk.documents * lay_out_bytes_a_document(blocks.cut().packing));
    most_fetched = std::max(most_fetched, chunk.stored_bytes);
  }
  return kept + most_fetched;
}

}  // namespace tokenlane
