#include "catalog/pinned_store.h"

#include <algorithm>

#include "catalog/reader.h"

namespace tokenlane {
namespace {

constexpr int kMostChangesInOneRead = 8;

}  // namespace

ListedFile list_again(Store& store, ListedFile file, const std::stop_token& stop) {
  const auto renew = [&](FileInfo& info) {
    if (info.path.empty()) return;
    const std::optional<Entry> entry = store.find(info.path, stop);
    if (!entry || entry->kind != Entry::Kind::kFile) {
      throw StorageError(text(info.path, ": is gone since it was listed. Restore it."));
    }
    info = entry->info;
  };
  renew(file.info);
  std::ranges::for_each(file.partners, renew);
  return file;
}

bool is_same_data(Store& store, const IndexedFile& indexed, const ListedFile& now,
                  Workspace& workspace) try {
  return now.info.size == indexed.info.size &&
         std::ranges::equal(now.partners, indexed.partners, {}, &FileInfo::size, &FileInfo::size) &&
         now.reader->hash_content(store, now, workspace) == indexed.content_hash;
} catch (const DataError&) {
  return false;
}

void PinnedStore::read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
                       const std::stop_token& stop) {
  bool must_check = false;
  for (int changes = 0; changes < kMostChangesInOneRead; ++changes) {
    try {
      if (must_check && !accept(file.path, stop)) break;
      store_->read(latest(file), offset, into, stop);
      return;
    } catch (const FileChanged&) {
      must_check = true;
    }
  }
  throw StorageError(text(file.path, ": changed since it was listed, and is not the same data any",
                          " more. Restore it, or start a new run once nothing writes to it. If the",
                          " source is a saved index, a new run needs that built again."));
}

FileInfo PinnedStore::latest(const FileInfo& file) const {
  Known& known = known_.get();
  const Lock lock(known.mutex);
  const auto found = known.accepted.find(file.path);
  return found == known.accepted.end() ? file : found->second;
}

const IndexedFile* PinnedStore::owner_of(const std::string& path) const {
  Known& known = known_.get();
  const Lock lock(known.mutex);
  if (known.owners.empty()) {
    for (const auto& file : index_.files) {
      if (!file->is_data) continue;
      known.owners[file->info.path] = file.get();
      for (const FileInfo& partner : file->partners) known.owners[partner.path] = file.get();
    }
  }
  const auto found = known.owners.find(path);
  return found == known.owners.end() ? nullptr : found->second;
}

bool PinnedStore::accept(const std::string& path, const std::stop_token& stop) const {
  const IndexedFile* indexed = owner_of(path);
  if (indexed == nullptr) return false;
  const ListedFile now = list_again(*store_, *indexed, stop);
  Workspace workspace(stop);
  if (!is_same_data(*store_, *indexed, now, workspace)) return false;
  Known& known = known_.get();
  const Lock lock(known.mutex);
  known.accepted[now.info.path] = now.info;
  for (const FileInfo& partner : now.partners) known.accepted[partner.path] = partner;
  return true;
}

}  // namespace tokenlane
