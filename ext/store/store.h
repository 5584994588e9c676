// store/ is the one way to the data: list a folder, read a range.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

namespace tokenlane {

// A file as it was when it was listed.
struct FileInfo {
  std::string path;  // An absolute path or a URL. Bytes, never percent-encoded.
  int64_t size = 0;
  // Pins every read: an object's ETag, a local file's modification time. A store may have none.
  std::string version;
  // A local file's ctime, which moves even if a replacement keeps the size and modification time.
  int64_t changed_ns = 0;

  bool operator==(const FileInfo&) const = default;
};

struct Entry {
  enum class Kind : uint8_t { kFile, kFolder, kBrokenLink };
  Kind kind = Kind::kFile;
  FileInfo info;  // Only `path` is set unless this is a file. A folder's has no trailing slash.
};

// What a store has moved so far.
struct Traffic {
  std::atomic<int64_t> bytes_read = 0;
  std::atomic<int64_t> requests = 0;  // Listings and retries included.
  std::atomic<int64_t> retries = 0;
};

// Any thread may call any method, also after fork(). A lasting failure is a StorageError that names
// the path. Once `stop` is requested, a call that would wait throws Cancelled instead.
class Store {
 public:
  virtual ~Store() = default;

  // The file or folder at `path`, through any links, or nothing.
  virtual std::optional<Entry> find(const std::string& path, const std::stop_token& stop) = 0;

  // What is in `folder`, in any order. With `deep`, a store may give the files at every depth in
  // place of the subfolders, if that is cheaper than listing each.
  virtual std::vector<Entry> list(const std::string& folder, bool deep,
                                  const std::stop_token& stop) = 0;

  // Fills `into` from `offset` on. Fails if the file is no longer the version that was listed.
  virtual void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
                    const std::stop_token& stop) = 0;

  // How many reads are worth having under way at once; 0 if a read is CPU work more than waiting.
  [[nodiscard]] virtual int requests_in_flight() const = 0;

  // Whether each read of `file` is a wait, whatever its size, so that few large ones are best.
  [[nodiscard]] virtual bool is_remote(const FileInfo& /*file*/) const {
    return requests_in_flight() > 0;
  }
};

}  // namespace tokenlane
