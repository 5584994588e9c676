#include "catalog/move.h"

#include <algorithm>
#include <atomic>

#include "catalog/pinned_store.h"

namespace tokenlane {
namespace {

// Whether the file is there.
bool follow(Store& store, IndexedFile& file, const Move& move, Workspace& workspace) {
  bool is_there = true;
  const auto look_up = [&](FileInfo& info) {
    if (info.path.empty()) return info;
    info.path = move.second + info.path.substr(std::min(move.first.size(), info.path.size()));
    info.version = "lost";  // Which no file has.
    const std::optional<Entry> entry = store.find(info.path, workspace.stop);
    is_there = is_there && entry && entry->kind == Entry::Kind::kFile;
    return entry ? entry->info : info;
  };
  ListedFile now = file;
  now.info = look_up(file.info);
  for (size_t i = 0; i < file.partners.size(); ++i) now.partners[i] = look_up(file.partners[i]);
  if (!is_there || !file.is_data || !is_same_data(store, file, now, workspace)) return false;
  static_cast<ListedFile&>(file) = now;
  return true;
}

}  // namespace

std::optional<Index> move_index(Store& store, Index index, const std::vector<Move>& moves,
                                const Watcher& watcher) {
  std::atomic<bool> found_any = false;
  const auto move = [&](int64_t i, Workspace& workspace) {
    IndexedFile file = *index.files[i];
    if (follow(store, file, moves.at(i), workspace)) found_any = true;
    index.files[i] = std::make_shared<IndexedFile>(std::move(file));
  };
  for_each_file(store, std::ssize(index.files), index.columns.at(0), watcher, move);
  return found_any ? std::optional(std::move(index)) : std::nullopt;
}

}  // namespace tokenlane
