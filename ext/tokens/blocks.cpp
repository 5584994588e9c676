#include "tokens/blocks.h"

#include <algorithm>

#include "catalog/by_token.h"
#include "catalog/joined.h"

namespace tokenlane {
namespace {

constexpr int64_t kMaxBlocks = int64_t{1} << 28;

// Calls `visit(chunk, number)` for each block of the file, in storage order.
template <typename Visit>
void for_each_block(const IndexedFile& file, const Cut& cut, const Visit& visit) {
  if (file.columns.empty()) return;
  for (int32_t group = 0; group < std::ssize(file.columns[0].chunks); ++group) {
    const ChunkRef chunk{&file, 0, group};
    const int64_t blocks = cut.blocks_in(chunk.chunk());
    for (int64_t number = 0; number < blocks; ++number) visit(chunk, number);
  }
}

int64_t count_blocks(const Index& index, const Cut& cut) {
  int64_t blocks = 0;
  for (const auto& file : index.files) {
    if (file->columns.empty()) continue;
    for (const Chunk& chunk : file->columns[0].chunks) blocks += cut.blocks_in(chunk);
    if (blocks > kMaxBlocks) {
      throw ConfigError(text("block_tokens=", cut.block_tokens, " cuts the data into more than ",
                             kMaxBlocks, " blocks. Choose a larger one."));
    }
  }
  return blocks;
}

// `bins` is the index's count for one of the chunk's blocks, or 0 if it has none.
int64_t units_of_bins(int64_t bins, const ChunkRef& chunk, const Cut& cut) {
  if (bins <= 0 || bins > cut.tokens_in(chunk.chunk())) {
    throw DataError(text(chunk.name(), ": the index lacks its bins, or miscounts them.",
                         " Delete the cached index and start again."));
  }
  if (bins > kMaxSliceTokens / cut.units_a_bin())
    throw too_many_tokens(chunk, cut.tokens_in(chunk.chunk()));
  return bins * cut.units_a_bin();
}

}  // namespace

std::shared_ptr<const IndexedFile> Cut::joined(
    const std::shared_ptr<const IndexedFile>& file) const {
  if (!joins || file->columns.empty()) return file;
  const std::vector<Chunk>& chunks = file->columns[0].chunks;
  std::vector<int32_t> starts;
  int64_t tokens = 0;
  int64_t rows = 0;
  for (int32_t group = 0; group < std::ssize(chunks); ++group) {
    tokens += tokens_in(chunks[group]);
    rows += chunks[group].rows;
    if (group > 0 && tokens <= block_tokens && rows <= kMaxRowGroupRows) continue;
    starts.push_back(group);
    tokens = tokens_in(chunks[group]);
    rows = chunks[group].rows;
  }
  if (starts.size() == chunks.size()) return file;
  starts.push_back(static_cast<int32_t>(chunks.size()));
  return join_row_groups(file, std::move(starts));
}

Axis Cut::axis() const {
  if (packing != Packing::kConcat) return Axis::kDocuments;
  return eos ? Axis::kTokensAndEos : Axis::kTokens;
}

int64_t Cut::tokens_in(const Chunk& chunk) const {
  return chunk.tokens + (eos ? chunk.documents : 0);
}

int64_t Cut::blocks_in(const Chunk& chunk) const {
  const int64_t tokens = tokens_in(chunk);
  if (tokens <= block_tokens) return tokens > 0 ? 1 : 0;
  const int64_t nearest = (tokens + (block_tokens / 2)) / block_tokens;
  const int64_t blocks = rounds ? std::max(nearest, divide_up(tokens, kMaxSliceTokens))
                                : divide_up(tokens, block_tokens);
  return packing == Packing::kConcat ? blocks : std::min<int64_t>(blocks, chunk.documents);
}

Range Cut::block_range(const ChunkRef& chunk, int64_t number) const {
  const int64_t total = along(axis(), chunk.end());
  const int64_t blocks = blocks_in(chunk.chunk());
  if (blocks <= 1) return {0, total};
  return {scale(total, number, blocks), scale(total, number + 1, blocks)};
}

std::string Cut::bins_key() const {
  return text("seq_len=", seq_len, " block_tokens=", block_tokens, eos ? " eos" : "",
              truncate ? " truncate" : "",
              piece_multiple > 1 ? text(" piece_multiple=", piece_multiple) : "",
              max_documents > 0 ? text(" max_documents=", max_documents) : "",
              sentinels > 0 ? " sentinels" : "", bins_as_concat ? " as concat" : "",
              joins ? " joined" : "", rounds ? " rounded" : "");
}

Blocks::Blocks(std::shared_ptr<Store> store, Index index, Cut cut)
    : store_(std::move(store)), stored_(std::move(index)), index_(stored_), cut_(cut) {
  for (auto& file : index_.files) file = cut_.joined(by_token(file));
  const int64_t blocks = count_blocks(index_, cut_);
  origins_.reserve(blocks);
  BlockStarts starts{0};
  starts.reserve(blocks + 1);
  for (uint32_t number = 0; number < index_.files.size(); ++number) {
    const IndexedFile& file = *index_.files[number];
    const auto bins = file.bins.find(cut_.bins_key());
    size_t next_bins = 0;
    for_each_block(file, cut_, [&](const ChunkRef& chunk, int64_t block) {
      if (chunk.chunk().is(Chunk::kUncounted) && cut_.axis() != Axis::kTokens) {
        throw DataError(text(chunk.name(), ": the index lacks the count of its documents. Delete",
                             " the cached index and start again."));
      }
      if (block == 0) documents_ += chunk.chunk().documents;
      origins_.push_back({number, chunk.row_group});
      int64_t units = cut_.block_range(chunk, block).size();
      if (cut_.packing == Packing::kBestFit) {
        const bool counted = bins != file.bins.end() && next_bins < bins->second.size();
        units = units_of_bins(counted ? bins->second[next_bins++] : 0, chunk, cut_);
      }
      starts.push_back(starts.back() + units);
    });
  }
  starts_ = std::make_shared<BlockStarts>(std::move(starts));
}

Block Blocks::block(int64_t number) const {
  const Origin origin = origins_[number];
  const ChunkRef chunk{index_.files[origin.file].get(), 0, origin.row_group};
  const bool first = number == 0 || origins_[number - 1] != origin;
  const int64_t within = first ? 0 : number - blocks_of(origin.file, origin.row_group).begin;
  return {origin.file, chunk, cut_.block_range(chunk, within)};
}

Range Blocks::blocks_of(int64_t file, int32_t row_group) const {
  const auto found =
      std::ranges::equal_range(origins_, Origin{static_cast<uint32_t>(file), row_group});
  return {found.begin() - origins_.begin(), found.end() - origins_.begin()};
}

}  // namespace tokenlane
