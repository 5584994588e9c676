#include "prefetch/survey.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "index/alignment.h"
#include "index/level_scan.h"

namespace tokenlane {
namespace {

// Even local footers are mostly waited for, on a cluster's file system.
int threads_for(const Store& store) { return std::max(store.requests_in_flight(), 8); }

// Faults that the footer gives away are better met now than days into a run.
void refuse_evident_faults(Store& store, const IndexedFile& file,
                           const std::vector<WantedColumn>& columns, Workspace& workspace) {
  for (int32_t number = 0; number < std::ssize(file.columns); ++number) {
    const Role role = columns[number].role;
    for (int32_t group = 0; group < std::ssize(file.columns[number].chunks); ++group) {
      const ChunkRef ref{&file, number, group};
      const Chunk& tokens = file.columns[0].chunks[group];
      if ((ref.chunk().flags & Chunk::kSuspect) != 0) {
        find_faults(store, ref, role, allowed_values(role), workspace,
                    [](const Fault& fault) { throw DataError(fault.message); });
      }
      if (role == Role::kAligned &&
          (ref.chunk().tokens != tokens.tokens || ref.chunk().documents != tokens.documents)) {
        refuse_misaligned(store, ref, workspace);
      }
    }
  }
}

bool has_columns(const IndexedFile& file, const std::vector<WantedColumn>& columns) {
  return file.rows == 0 ||
         std::ranges::equal(file.columns, columns, [&](const Column& has, const WantedColumn& is) {
           return has.name == (is.name.empty() ? file.default_column : is.name) &&
                  has.leaf.role == is.role;
         });
}

// Runs `job(i)` for each file: one at a time until `column` has a name, then side by side.
void for_each_file(Store& store, int64_t files, const std::string& column, const Watcher& watcher,
                   const std::function<void(int64_t, Workspace&)>& job) {
  int64_t first = 0;
  run_parallel(
      1, 1, [&](int64_t) { watcher(0); },
      [&](int64_t, Workspace& workspace) {
        while (column.empty() && first < files) job(first++, workspace);
      });
  run_parallel(
      files - first, threads_for(store), [&](int64_t done) { watcher(first + done); },
      [&](int64_t i, Workspace& workspace) { job(first + i, workspace); });
}

std::vector<ChunkRef> unmapped_chunks(const IndexedFile& file, const Cut& cut) {
  std::vector<ChunkRef> chunks;
  for (int32_t number = 0; number < std::ssize(file.columns); ++number) {
    const Column& column = file.columns[number];
    for (int32_t group = 0; group < std::ssize(column.chunks); ++group) {
      if (cut.blocks_in(column.chunks[group]) > 1 && !column.page_maps.contains(group)) {
        chunks.push_back({&file, number, group});
      }
    }
  }
  return chunks;
}

void verify_row_group(Store& store, ChunkRef tokens, const Demands& demands, Workspace& workspace,
                      std::vector<Fault>& faults) {
  const size_t known = faults.size();
  const auto columns = static_cast<int32_t>(demands.columns.size());
  for (int32_t number = 0; number < columns; ++number) {
    const Role role = demands.columns[number].role;
    const Range allowed = number == 0 ? Range{0, demands.vocabulary} : allowed_values(role);
    find_faults(store, tokens.in_column(number), role, allowed, workspace,
                [&](Fault fault) { faults.push_back(std::move(fault)); });
  }
  const auto unreadable = [](const Fault& fault) { return fault.row < 0; };
  if (std::ranges::any_of(std::span(faults).subspan(known), unreadable)) return;
  if (tokens.chunk().rows == 0 || (columns == 1 && demands.longest_row == 0)) return;

  const std::vector<int64_t> lengths = scan_row_lengths(store, tokens, workspace);
  const int64_t first = tokens.first_row();
  const auto add = [&](ChunkRef chunk, int64_t row, const auto&... words) {
    faults.push_back({text(chunk.name(), ", row ", first + row, " of the file: it has ", words...),
                      chunk.row_group, first + row});
  };
  for (int64_t row = 0; row < std::ssize(lengths) && demands.longest_row > 0; ++row) {
    if (lengths[row] <= demands.longest_row) continue;
    add(tokens, row, lengths[row], " tokens, more than ", demands.longest_row, ".");
  }
  for (int32_t number = 1; number < columns; ++number) {
    const std::vector<int64_t> others =
        scan_row_lengths(store, tokens.in_column(number), workspace);
    for (int64_t row = 0; row < std::min(std::ssize(lengths), std::ssize(others)); ++row) {
      if (others[row] == lengths[row]) continue;
      add(tokens.in_column(number), row, others[row], " values for ", lengths[row], " tokens.");
    }
  }
}

}  // namespace

Index build_index(Store& store, const std::vector<ListedFile>& files,
                  std::vector<WantedColumn> columns, const Index& known, const Watcher& watcher) {
  std::unordered_map<std::string_view, std::shared_ptr<const IndexedFile>> by_path;
  for (const auto& file : known.files) by_path[file->info.path] = file;

  Index index;
  index.files.resize(files.size());
  std::string& first_column = columns.front().name;
  for_each_file(store, std::ssize(files), first_column, watcher, [&](int64_t i, Workspace& space) {
    const auto& [info, must_be_parquet] = files[i];
    const auto old = by_path.find(info.path);
    std::shared_ptr<const IndexedFile> file = old == by_path.end() ? nullptr : old->second;
    if (!file || file->info != info || !has_columns(*file, columns) ||
        (must_be_parquet && !file->is_parquet)) {
      file =
          std::make_shared<IndexedFile>(index_file(store, info, must_be_parquet, columns, space));
      refuse_evident_faults(store, *file, columns, space);
    }
    if (first_column.empty() && file->rows > 0) first_column = file->default_column;
    index.files[i] = std::move(file);
  });
  for (const WantedColumn& column : columns) index.columns.push_back(column.name);
  return index;
}

Index prepare_index(Store& store, Index index, const Cut& cut, bool page_maps,
                    const Watcher& watcher) {
  if (cut.packing != Packing::kBestFit && !page_maps) return index;
  const auto prepare = [&](int64_t i, Workspace& workspace) {
    const IndexedFile& old = *index.files[i];
    const bool needs_bins = cut.packing == Packing::kBestFit && !old.bins.contains(cut.bins_key());
    const auto unmapped = page_maps ? unmapped_chunks(old, cut) : std::vector<ChunkRef>();
    if (!needs_bins && unmapped.empty()) return;
    auto file = std::make_shared<IndexedFile>(old);
    if (needs_bins) file->bins[cut.bins_key()] = count_bins(store, old, cut, workspace);
    for (const ChunkRef& chunk : unmapped) {
      file->columns[chunk.column_number].page_maps[chunk.row_group] =
          std::make_shared<PageMap>(build_page_map(store, chunk, true, workspace));
    }
    index.files[i] = std::move(file);
  };
  run_parallel(std::ssize(index.files), threads_for(store), watcher, prepare);
  return index;
}

std::vector<Verdict> verify_files(Store& store, const std::vector<ListedFile>& files,
                                  Demands demands, const Watcher& watcher) {
  std::string& column = demands.columns.front().name;
  std::vector<Verdict> verdicts(files.size());
  for_each_file(store, std::ssize(files), column, watcher, [&](int64_t i, Workspace& workspace) {
    auto& [file, faults] = verdicts[i];
    try {
      file = std::make_shared<IndexedFile>(
          index_file(store, files[i].info, files[i].must_be_parquet, demands.columns, workspace));
      if (file->rows == 0) return;
      if (column.empty()) column = file->default_column;
      for (int32_t group = 0; group < std::ssize(file->columns[0].chunks); ++group) {
        verify_row_group(store, {file.get(), 0, group}, demands, workspace, faults);
      }
    } catch (const DataError& error) {
      faults.push_back({error.what()});
    } catch (const StorageError& error) {
      faults.push_back({error.what()});
    }
  });
  return verdicts;
}

}  // namespace tokenlane
