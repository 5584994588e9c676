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

// Adds the bins of each of a chunk's blocks. `scan` gives its rows' lengths to an OnLengths.
void add_bins(const ChunkRef& chunk, const Cut& cut, const auto& scan, std::vector<int64_t>& bins) {
  if (chunk.chunk().tokens == 0) return;
  int64_t block = 0;
  int64_t block_size = cut.block_range(chunk, block).size();
  LargeVector<int32_t> documents;
  int64_t tokens = 0;
  scan([&](std::span<const int64_t> lengths) {
    for (const int64_t length : lengths) {
      if (length == 0) continue;
      const int64_t size = length + (cut.eos ? 1 : 0);
      tokens += size;
      if (tokens > kMaxSliceTokens) throw too_many_tokens(chunk, tokens);
      documents.push_back(static_cast<int32_t>(size));
      if (std::ssize(documents) < block_size) continue;
      bins.push_back(fit_documents(documents, cut.bin_rules()).bins);
      documents.clear();
      tokens = 0;
      block_size = cut.block_range(chunk, ++block).size();
    }
  });
}

int32_t row_groups_of(const IndexedFile& file) {
  return file.columns.empty() ? 0 : static_cast<int32_t>(file.columns[0].chunks.size());
}

// From one pass over the rows' lengths.
std::vector<int64_t> count_bins(Store& store, const IndexedFile& file, const Cut& cut,
                                Workspace& workspace) {
  std::vector<int64_t> bins;
  for (ChunkRef chunk{&file}; chunk.row_group < row_groups_of(file); ++chunk.row_group) {
    const auto scan = [&](const OnLengths& on_lengths) {
      chunk.reader().scan_lengths(store, chunk, workspace, on_lengths);
    };
    add_bins(chunk, cut, scan, bins);
  }
  return bins;
}

bool lacks_count(const IndexedFile& file, const Cut& cut, bool seek_tables) {
  return (cut.axis() != Axis::kTokens || seek_tables) && is_uncounted(file);
}

bool lacks_bins(const IndexedFile& file, const Cut& cut) {
  return cut.packing == Packing::kBestFit && row_groups_of(file) > 0 &&
         !file.bins.contains(cut.bins_key());
}

}  // namespace

bool is_prepared(const IndexedFile& file, const Cut& cut, bool seek_tables) {
  return !lacks_count(file, cut, seek_tables) && !lacks_bins(file, cut) &&
         (!seek_tables || chunks_without_tables(file, cut).empty());
}

std::vector<int64_t> count_bins(const std::shared_ptr<const IndexedFile>& stored,
                                std::span<const int64_t> lengths, const Cut& cut) {
  const auto file = cut.joined(stored);
  std::vector<int64_t> bins;
  for (ChunkRef chunk{file.get()}; chunk.row_group < row_groups_of(*file); ++chunk.row_group) {
    const std::span<const int64_t> own = lengths.first(chunk.chunk().rows);
    lengths = lengths.subspan(own.size());
    add_bins(chunk, cut, [&](const OnLengths& on_lengths) { on_lengths(own); }, bins);
  }
  return bins;
}

Index prepare_index(Store& store, Index index, const Cut& cut, bool seek_tables,
                    const Watcher& watcher) {
  const auto prepare = [&](int64_t i, Workspace& workspace) {
    if (lacks_count(*index.files[i], cut, seek_tables)) {
      index.files[i] =
          std::make_shared<IndexedFile>(count_documents(store, *index.files[i], workspace));
    }
    const IndexedFile& old = *index.files[i];
    const bool needs_bins = lacks_bins(old, cut);
    const auto lacking = seek_tables ? chunks_without_tables(old, cut) : std::vector<ChunkRef>();
    if (!needs_bins && lacking.empty()) return;
    auto file = std::make_shared<IndexedFile>(old);
    if (needs_bins)
      file->bins[cut.bins_key()] = count_bins(store, *cut.joined(index.files[i]), cut, workspace);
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
