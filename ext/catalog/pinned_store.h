#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "catalog/index.h"
#include "support/mutex.h"
#include "support/process.h"
#include "support/workspace.h"

namespace tokenlane {

// The file and its partners as they are now. Throws StorageError if one is gone.
ListedFile list_again(Store& store, ListedFile file, const std::stop_token& stop);

// Whether `now` has the sizes and the content hash of what was indexed.
bool is_same_data(Store& store, const IndexedFile& indexed, const ListedFile& now,
                  Workspace& workspace);

// Reads the files of an index for as long as they are the data that was indexed.
//
// Clusters touch files to save them from a purge, and restore them from copies. So at any sign that
// a local file changed, its size and content hash are checked again, and reading goes on if they
// hold.
class PinnedStore final : public Store {
 public:
  PinnedStore(std::shared_ptr<Store> store, Index index)
      : store_(std::move(store)), index_(std::move(index)) {}

  std::optional<Entry> find(const std::string& path, const std::stop_token& stop) override {
    return store_->find(path, stop);
  }
  std::vector<Entry> list(const std::string& folder, bool deep,
                          const std::stop_token& stop) override {
    return store_->list(folder, deep, stop);
  }
  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& stop) override;
  [[nodiscard]] int requests_in_flight() const override { return store_->requests_in_flight(); }
  [[nodiscard]] bool is_remote(const FileInfo& file) const override {
    return store_->is_remote(file);
  }

 private:
  // Both maps go by the path of a file or a partner.
  struct Known {
    Mutex mutex;
    std::unordered_map<std::string, const IndexedFile*> owners GUARDED_BY(mutex);
    std::unordered_map<std::string, FileInfo> accepted GUARDED_BY(mutex);  // Since a change.
  };

  [[nodiscard]] FileInfo latest(const FileInfo& file) const;
  [[nodiscard]] const IndexedFile* owner_of(const std::string& path) const;
  // Whether the file is still the same data. If so, its present state is the one to read.
  [[nodiscard]] bool accept(const std::string& path, const std::stop_token& stop) const;

  std::shared_ptr<Store> store_;
  Index index_;
  PerProcess<Known> known_;
};

}  // namespace tokenlane
