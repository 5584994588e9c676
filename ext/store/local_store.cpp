#include "store/local_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "support/errors.h"

namespace tokenlane {
namespace {

[[noreturn]] void fail(const std::string& path, const char* action, int code = errno) {
  throw StorageError(text(path, ": cannot ", action, ": ", std::generic_category().message(code),
                          ". Check that it is there and that this user may read it."));
}

int64_t nanoseconds(const timespec& time) { return (time.tv_sec * 1'000'000'000) + time.tv_nsec; }

FileInfo describe(const std::string& path, const struct stat& status) {
  return {.path = path,
          .size = status.st_size,
          .version = std::to_string(nanoseconds(status.st_mtim)),
          .changed_ns = nanoseconds(status.st_ctim)};
}

class OpenFile {
 public:
  explicit OpenFile(const FileInfo& file)
      : file_(file), descriptor_(::open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) fail(file.path, "open it");
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { ::close(descriptor_); }

  void read(int64_t offset, std::span<uint8_t> into) const {
    while (!into.empty()) {
      const ssize_t count = ::pread(descriptor_, into.data(), into.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail(file_.path, "read it");
      if (count == 0) break;
      into = into.subspan(count);
      offset += count;
    }
    // Checked after the read, so that a write during it shows too.
    struct stat status{};
    if (::fstat(descriptor_, &status) != 0) fail(file_.path, "examine it");
    const FileInfo now = describe(file_.path, status);
    if (!into.empty() || now.size != file_.size || now.version != file_.version) {
      throw StorageError(text(file_.path, ": changed since it was listed (its size or modification",
                              " time differs). Start the job again once nothing writes to it; if",
                              " the source is a saved index, build that again first."));
    }
  }

 private:
  const FileInfo& file_;
  int descriptor_;
};

class LocalStore final : public Store {
 public:
  explicit LocalStore(Traffic& traffic) : traffic_(traffic) {}

  std::optional<Entry> find(const std::string& path, const std::stop_token& /*stop*/) override {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) {
      if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP) fail(path, "examine it");
      if (::lstat(path.c_str(), &status) != 0) return std::nullopt;
      return Entry{Entry::Kind::kBrokenLink, {.path = path}};
    }
    if (S_ISDIR(status.st_mode)) return Entry{Entry::Kind::kFolder, {.path = path}};
    if (S_ISREG(status.st_mode)) return Entry{Entry::Kind::kFile, describe(path, status)};
    return std::nullopt;
  }

  std::vector<Entry> list(const std::string& folder, bool /*deep*/,
                          const std::stop_token& stop) override {
    std::vector<Entry> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator item(folder, error), end; !error && item != end;
         item.increment(error)) {
      if (stop.stop_requested()) throw Cancelled();
      if (auto entry = find(item->path().string(), stop)) entries.push_back(std::move(*entry));
    }
    if (error) fail(folder, "list it", error.value());
    return entries;
  }

  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& stop) override {
    if (stop.stop_requested()) throw Cancelled();
    ++traffic_.requests;
    OpenFile(file).read(offset, into);
    traffic_.bytes_read += std::ssize(into);
  }

  [[nodiscard]] int requests_in_flight() const override { return 0; }

 private:
  Traffic& traffic_;
};

}  // namespace

std::unique_ptr<Store> open_local_store(Traffic& traffic) {
  return std::make_unique<LocalStore>(traffic);
}

}  // namespace tokenlane
