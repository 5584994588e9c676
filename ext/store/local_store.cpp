#include "store/local_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <system_error>

#include "support/errors.h"
#include "support/mutex.h"

namespace tokenlane {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// What NFS, Lustre, SMB and FUSE mounts answer while a server restarts or the network drops out.
constexpr std::array kPassingCodes{ESTALE,       EIO,        EREMOTEIO,    ETIMEDOUT,    EAGAIN,
                                   EINTR,        EBUSY,      ENOTCONN,     ESHUTDOWN,    ECOMM,
                                   ENOLINK,      ECONNRESET, ECONNABORTED, ECONNREFUSED, EHOSTDOWN,
                                   EHOSTUNREACH, ENETDOWN,   ENETUNREACH,  ENETRESET};
constexpr std::chrono::seconds kRetryTime = 30s;

// A failure that is worth retrying.
struct PassingFault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

const char* advice_for(int code) {
  if (code == EMFILE || code == ENFILE) {
    return "The file is not at fault: there is no file descriptor left. Raise `ulimit -n`, or look "
           "for files that the program leaves open.";
  }
  if (code == ENOMEM) return "The file is not at fault: give the job more memory.";
  return "Check that it is there and that this user may read it.";
}

[[noreturn]] void fail(const std::string& path, const char* action, int code = errno) {
  const std::string found =
      text(path, ": cannot ", action, ": ", std::generic_category().message(code));
  if (std::ranges::count(kPassingCodes, code) > 0) throw PassingFault(found);
  throw StorageError(text(found, ". ", advice_for(code)));
}

// Returns `attempt()`, repeated after each PassingFault. An attempt must start from the path, since
// a stale handle stays stale.
auto persist(Traffic& traffic, const std::stop_token& stop, const auto& attempt) {
  std::optional<Clock::time_point> deadline;
  for (Clock::duration pause = 10ms;; pause = std::min<Clock::duration>(2 * pause, 2s)) {
    if (stop.stop_requested()) throw Cancelled();
    try {
      return attempt();
    } catch (const PassingFault& fault) {
      // From the first fault on: a soft mount may take minutes to give it.
      if (!deadline) deadline = Clock::now() + kRetryTime;
      if (Clock::now() >= *deadline) {
        throw StorageError(text(fault.what(), ", still after ", kRetryTime.count(),
                                " s of retries. Check the disk, or the mount and its server."));
      }
    }
    ++traffic.retries;
    sleep_for(pause, stop);
  }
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
    if (!into.empty() || now != file_) {
      throw FileChanged(text(file_.path, ": changed since it was listed. Start the job again once",
                             " nothing writes to it."));
    }
  }

 private:
  const FileInfo& file_;
  int descriptor_;
};

// Whether `path` leads to anything. `call` is stat or lstat.
bool examine(decltype(::stat) call, const std::string& path, struct stat& status) {
  if (call(path.c_str(), &status) == 0) return true;
  if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP) fail(path, "examine it");
  return false;
}

std::optional<Entry> entry_at(const std::string& path) {
  struct stat status{};
  if (!examine(::stat, path, status)) {
    if (!examine(::lstat, path, status)) return std::nullopt;
    return Entry{Entry::Kind::kBrokenLink, {.path = path}};
  }
  if (S_ISDIR(status.st_mode)) return Entry{Entry::Kind::kFolder, {.path = path}};
  if (S_ISREG(status.st_mode)) return Entry{Entry::Kind::kFile, describe(path, status)};
  return std::nullopt;
}

class LocalStore final : public Store {
 public:
  explicit LocalStore(Traffic& traffic) : traffic_(traffic) {}

  std::optional<Entry> find(const std::string& path, const std::stop_token& stop) override {
    return persist(traffic_, stop, [&] { return entry_at(path); });
  }

  std::vector<Entry> list(const std::string& folder, bool /*deep*/,
                          const std::stop_token& stop) override {
    return persist(traffic_, stop, [&] {
      std::vector<Entry> entries;
      std::error_code error;
      for (std::filesystem::directory_iterator item(folder, error), end; !error && item != end;
           item.increment(error)) {
        if (auto entry = find(item->path().string(), stop)) entries.push_back(std::move(*entry));
      }
      if (error) fail(folder, "list it", error.value());
      return entries;
    });
  }

  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& stop) override {
    persist(traffic_, stop, [&] {
      ++traffic_.requests;
      OpenFile(file).read(offset, into);
    });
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
