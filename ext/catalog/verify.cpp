#include "catalog/verify.h"

#include <algorithm>
#include <atomic>

#include "catalog/by_token.h"

namespace tokenlane {
namespace {

void verify_row_group(Store& store, ChunkRef tokens, const Demands& demands, Workspace& workspace,
                      std::vector<Fault>& faults) {
  const size_t known = faults.size();
  const auto columns = static_cast<int32_t>(demands.columns.size());
  for (int32_t number = 0; number < columns; ++number) {
    const Role role = demands.columns[number].role;
    const Range allowed = number == 0 ? Range{0, demands.vocabulary} : allowed_values(role);
    tokens.reader().find_faults(store, tokens.in_column(number), allowed, workspace,
                                [&](Fault fault) { faults.push_back(std::move(fault)); });
  }
  const auto unreadable = [](const Fault& fault) { return fault.row < 0; };
  if (std::ranges::any_of(std::span(faults).subspan(known), unreadable)) return;
  if (tokens.chunk().rows == 0 || (columns == 1 && demands.longest_row == 0)) return;

  const std::vector<int64_t> lengths = read_row_lengths(store, tokens, workspace);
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
    if (demands.columns[number].role != Role::kAligned) continue;
    const int64_t width = values_a_token(*tokens.file, number);
    const std::vector<int64_t> others =
        read_row_lengths(store, tokens.in_column(number), workspace);
    for (int64_t row = 0; row < std::min(std::ssize(lengths), std::ssize(others)); ++row) {
      if (others[row] == lengths[row] * width) continue;
      add(tokens.in_column(number), row, others[row], " values for ", lengths[row], " tokens.");
    }
  }
}

}  // namespace

std::vector<Verdict> verify_files(Store& store, const std::vector<ListedFile>& files,
                                  Demands demands, const Watcher& watcher) {
  std::string& column = demands.columns.front().name;
  std::vector<Verdict> verdicts(files.size());
  for_each_file(store, std::ssize(files), column, watcher, [&](int64_t i, Workspace& workspace) {
    auto& [file, faults] = verdicts[i];
    try {
      file = std::make_shared<IndexedFile>(count_documents(
          store, files[i].reader->index(store, files[i], demands.columns, workspace), workspace));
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

int64_t count_checksummed(Store& store, const Index& index, const Watcher& watcher) {
  std::atomic<int64_t> count = 0;
  const auto look = [&](int64_t i, Workspace& workspace) {
    const IndexedFile& file = *index.files[i];
    if (file.rows == 0) return;
    const std::vector<Chunk>& chunks = file.columns[0].chunks;
    const auto first = std::ranges::find_if(chunks, [](const Chunk& it) { return it.tokens > 0; });
    if (first == chunks.end()) return;
    const ChunkRef chunk{&file, 0, static_cast<int32_t>(first - chunks.begin())};
    try {
      if (file.reader->has_checksums(store, chunk, workspace)) ++count;
    } catch (const DataError&) {  // NOLINT(bugprone-empty-catch): `verify` tells of damage.
    }
  };
  for_each_file(store, std::ssize(index.files), index.columns.at(0), watcher, look);
  return count;
}

}  // namespace tokenlane
