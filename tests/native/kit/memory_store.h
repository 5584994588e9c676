#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "store/store.h"
#include "support/errors.h"

namespace tokenlane::kit {

using FileBytes = std::vector<uint8_t>;

// One file, under any path.
class MemoryStore : public Store {
 public:
  explicit MemoryStore(FileBytes bytes) : bytes_(std::move(bytes)) {}

  [[nodiscard]] FileInfo info() const { return {"memory.parquet", std::ssize(bytes_)}; }

  std::optional<Entry> find(const std::string& /*path*/, const std::stop_token& /*stop*/) override {
    return Entry{.info = info()};
  }

  std::vector<Entry> list(const std::string& /*folder*/, bool /*deep*/,
                          const std::stop_token& /*stop*/) override {
    return {{.info = info()}};
  }

  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& /*stop*/) override {
    if (file.size != std::ssize(bytes_)) throw StorageError("the file has changed");
    if (offset < 0 || offset > file.size - std::ssize(into)) {
      throw std::logic_error("a read outside the file");
    }
    std::copy_n(bytes_.begin() + offset, into.size(), into.begin());
  }

  [[nodiscard]] int requests_in_flight() const override { return 0; }

 private:
  FileBytes bytes_;
};

}  // namespace tokenlane::kit
