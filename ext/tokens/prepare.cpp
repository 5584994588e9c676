#include "tokens/prepare.h"

#include "catalog/survey.h"
#include "tokens/best_fit.h"

namespace tokenlane {
namespace {

std::vector<ChunkRef> chunks_without_tables(const IndexedFile& file, const Cut& cut) {
  std::vector<ChunkRef> chunks;
  for (int32_t number = 0; number < std::ssize(file.columns); ++number) {
    const Column& column = file.columns[number];
    for (int32_t group = 0; group < std::ssize(column.chunks); ++group) {
      if (cut.blocks_in(column.chunks[group]) > 1 && !column.seek_tables.contains(group)) {
        chunks.push_back({&file, number, group});
      }
    }
  }
  return chunks;
}

// The best-fit bins of each of the file's blocks, from one pass over its rows' lengths.
std::vector<int64_t> count_bins(Store& store, const IndexedFile& file, const Cut& cut,
                                Workspace& workspace) {
  std::vector<int64_t> bins;
  if (file.columns.empty()) return bins;
  for (int32_t group = 0; group < std::ssize(file.columns[0].chunks); ++group) {
    const ChunkRef chunk{&file, 0, group};
    if (chunk.chunk().tokens == 0) continue;
    int64_t block = 0;
    int64_t block_size = cut.block_range(chunk, block).size();
    LargeVector<int32_t> documents;
    int64_t tokens = 0;
    chunk.reader().scan_lengths(store, chunk, workspace, [&](std::span<const int64_t> lengths) {
      for (const int64_t length : lengths) {
        if (length == 0) continue;
        const int64_t size = length + (cut.eos ? 1 : 0);
        tokens += size;
        if (tokens > kMaxSliceTokens) throw too_many_tokens(chunk, tokens);
        documents.push_back(static_cast<int32_t>(size));
        if (std::ssize(documents) < block_size) continue;
        bins.push_back(fit_documents(documents, cut.seq_len).bins);
        documents.clear();
        tokens = 0;
        block_size = cut.block_range(chunk, ++block).size();
      }
    });
  }
  return bins;
}

}  // namespace

Index prepare_index(Store& store, Index index, const Cut& cut, bool seek_tables,
                    const Watcher& watcher) {
  const bool counts = cut.axis() != Axis::kTokens || seek_tables;
  const auto needs_count = [&](const auto& file) { return counts && is_uncounted(*file); };
  if (cut.packing != Packing::kBestFit && !seek_tables &&
      std::ranges::none_of(index.files, needs_count)) {
    return index;
  }
  const auto prepare = [&](int64_t i, Workspace& workspace) {
    if (needs_count(index.files[i])) {
      index.files[i] =
          std::make_shared<IndexedFile>(count_documents(store, *index.files[i], workspace));
    }
    const IndexedFile& old = *index.files[i];
    const bool needs_bins = cut.packing == Packing::kBestFit && !old.bins.contains(cut.bins_key());
    const auto lacking = seek_tables ? chunks_without_tables(old, cut) : std::vector<ChunkRef>();
    if (!needs_bins && lacking.empty()) return;
    auto file = std::make_shared<IndexedFile>(old);
    if (needs_bins) file->bins[cut.bins_key()] = count_bins(store, old, cut, workspace);
    for (const ChunkRef& chunk : lacking) {
      file->columns[chunk.column_number].seek_tables[chunk.row_group] =
          std::make_shared<SeekTable>(chunk.reader().build_seek_table(store, chunk, workspace));
    }
    index.files[i] = std::move(file);
  };
  run_parallel(std::ssize(index.files), threads_for(store), watcher, prepare);
  return index;
}

}  // namespace tokenlane
