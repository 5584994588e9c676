#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "store/store.h"
#include "support/errors.h"

namespace tokenlane::kit {

using FileBytes = std::vector<uint8_t>;

// One file under any path, and perhaps others under their own.
class MemoryStore : public Store {
 public:
  explicit MemoryStore(FileBytes bytes) : bytes_(std::move(bytes)) {}

  [[nodiscard]] FileInfo info() const { return {"memory.parquet", std::ssize(bytes_)}; }

  FileInfo add(const std::string& path, FileBytes bytes) {
    return {path, std::ssize(others_[path] = std::move(bytes))};
  }

  std::optional<Entry> find(const std::string& path, const std::stop_token& /*stop*/) override {
    return Entry{.info = {path, std::ssize(bytes_at(path))}};
  }

  std::vector<Entry> list(const std::string& /*folder*/, bool /*deep*/,
                          const std::stop_token& /*stop*/) override {
    return {{.info = info()}};
  }

  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& /*stop*/) override {
    const FileBytes& bytes = bytes_at(file.path);
    if (file.size != std::ssize(bytes)) throw StorageError("the file has changed");
    if (offset < 0 || offset > file.size - std::ssize(into)) {
      throw std::logic_error("a read outside the file");
    }
    std::copy_n(bytes.begin() + offset, into.size(), into.begin());
  }

  [[nodiscard]] int requests_in_flight() const override { return 0; }

 private:
  [[nodiscard]] const FileBytes& bytes_at(const std::string& path) const {
    const auto found = others_.find(path);
    return found == others_.end() ? bytes_ : found->second;
  }

  FileBytes bytes_;
  std::map<std::string, FileBytes> others_;
};

}  // namespace tokenlane::kit
