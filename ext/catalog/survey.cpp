#include "catalog/survey.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "catalog/alignment.h"
#include "catalog/by_token.h"
#include "catalog/pinned_store.h"

namespace tokenlane {
namespace {

// Faults that the metadata gives away are better met now than days into a run.
void refuse_evident_faults(Store& store, const IndexedFile& file,
                           const std::vector<WantedColumn>& columns, Workspace& workspace) {
  for (int32_t number = 0; number < std::ssize(file.columns); ++number) {
    const Role role = columns[number].role;
    const int64_t width = values_a_token(file, number);
    for (int32_t group = 0; group < std::ssize(file.columns[number].chunks); ++group) {
      const ChunkRef ref{&file, number, group};
      const Chunk& tokens = file.columns[0].chunks[group];
      if ((ref.chunk().flags & Chunk::kSuspect) != 0) {
        file.reader->find_faults(store, ref, allowed_values(role), workspace,
                                 [](const Fault& fault) { throw DataError(fault.message); });
      }
      if (role == Role::kAligned && (ref.chunk().tokens != tokens.tokens * width ||
                                     ref.chunk().documents != tokens.documents)) {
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

// Where a store gives no version, a listing cannot tell that a file was rewritten at the same size.
bool shows_other_content(Store& store, const IndexedFile& known, Workspace& workspace) try {
  return known.is_data && known.info.version.empty() &&
         known.reader->hash_content(store, known, workspace) != known.content_hash;
} catch (const StorageError&) {
  return false;  // A saved index outlives a lost file. Any read of it will fail in its turn.
}

std::shared_ptr<const IndexedFile> entry_for(Store& store, const ListedFile& listed,
                                             const std::vector<WantedColumn>& columns,
                                             std::shared_ptr<const IndexedFile> known,
                                             Workspace& workspace) {
  if (known && listed == *known && has_columns(*known, columns) &&
      !shows_other_content(store, *known, workspace)) {
    return known;
  }
  // Files are probed for the first format before their names count. An earlier survey that gave
  // this one to another format has answered that.
  if (known && known->info == listed.info && listed.reader == readers().front() &&
      known->reader != listed.reader) {
    return std::make_shared<IndexedFile>(listed);
  }
  const auto index = [&](const ListedFile& current) {
    auto file =
        std::make_shared<IndexedFile>(current.reader->index(store, current, columns, workspace));
    refuse_evident_faults(store, *file, columns, workspace);
    return file;
  };
  try {
    return index(listed);
  } catch (const FileChanged&) {
    return index(
        list_again(store, listed, workspace.stop));  // Nothing relies on the old listing yet.
  }
}

}  // namespace

// Even local metadata is mostly waited for, on a cluster's file system.
int threads_for(const Store& store) { return std::max(store.requests_in_flight(), 8); }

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

Index build_index(Store& store, const std::vector<ListedFile>& files,
                  std::vector<WantedColumn> columns, const Index& known, const Watcher& watcher) {
  std::unordered_map<std::string_view, std::shared_ptr<const IndexedFile>> by_path;
  for (const auto& file : known.files) by_path[file->info.path] = file;

  Index index;
  index.files.resize(files.size());
  std::string& first_column = columns.front().name;
  for_each_file(store, std::ssize(files), first_column, watcher, [&](int64_t i, Workspace& space) {
    const auto old = by_path.find(files[i].info.path);
    auto file =
        entry_for(store, files[i], columns, old == by_path.end() ? nullptr : old->second, space);
    if (first_column.empty() && file->rows > 0) first_column = file->default_column;
    index.files[i] = std::move(file);
  });
  for (const WantedColumn& column : columns) index.columns.push_back(column.name);
  return index;
}

IndexedFile count_documents(Store& store, IndexedFile file, Workspace& workspace) {
  if (!is_uncounted(file)) return file;
  const auto table =
      std::make_shared<SeekTable>(file.reader->build_seek_table(store, {&file}, workspace));
  Column& column = file.columns.front();
  Chunk& chunk = column.chunks.front();
  file.rows = table->points.back().rows;
  chunk.rows = chunk.documents = static_cast<int32_t>(file.rows);
  chunk.flags &= ~Chunk::kUncounted;
  column.seek_tables[0] = table;
  return file;
}

}  // namespace tokenlane
