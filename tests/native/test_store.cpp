// The stores under the sanitizers.
#include <doctest/doctest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "kit/memory_store.h"
#include "store/s3/s3_driver.h"
#include "store/storage.h"
#include "support/parallel.h"
#include "support/random.h"

namespace tokenlane::kit {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFileBytes = 100'000;

uint8_t byte_at(int64_t offset) { return static_cast<uint8_t>(offset % 251); }

// A folder with one file, whose bytes tell their offsets.
struct Folder {
  Folder() {
    fs::create_directories(path);
    std::ofstream file(path / "a.bin", std::ios::binary);
    for (int64_t i = 0; i < kFileBytes; ++i) file.put(static_cast<char>(byte_at(i)));
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { fs::remove_all(path); }

  fs::path path = fs::temp_directory_path() / text("tokenlane-store-", ::getpid());
};

void check_reads_side_by_side(Storage& storage, const std::string& folder) {
  const std::vector<Entry> entries = storage.list(folder, true, {});
  REQUIRE(entries.size() == 1);
  const FileInfo& file = entries[0].info;
  REQUIRE(file.size == kFileBytes);
  const auto read = [&](int64_t number, Workspace& workspace) {
    Random random{Key(number)};
    const int64_t offset = random.below(kFileBytes);
    FileBytes found(random.below(kFileBytes - offset + 1));
    storage.read(file, offset, found, workspace.stop);
    int64_t next = offset;
    CHECK(std::ranges::all_of(found, [&](uint8_t byte) { return byte == byte_at(next++); }));
  };
  run_parallel(100, 6, [](int64_t /*done*/) {}, read);
}

}  // namespace

TEST_CASE("threads read any ranges of a local file side by side") {
  const Folder folder;
  Storage storage;
  check_reads_side_by_side(storage, folder.path);
}

TEST_CASE("threads read any ranges of an S3 object side by side, through faults") {
  const char* folder = std::getenv("TEST_S3_FOLDER");
  const char* redirect_target = std::getenv("TEST_S3_ORIGIN");
  REQUIRE_MESSAGE(folder != nullptr, "Run this through with_s3.py, as native.mk does.");
  REQUIRE(redirect_target != nullptr);
  {
    Storage storage;
    const StorageOptions options{{"requests_in_flight", "4"}, {"origins", redirect_target}};
    storage.add("s3", open_s3(options, *storage.traffic()), options);
    check_reads_side_by_side(storage, folder);
    CHECK(storage.traffic()->retries > 0);
    CHECK(storage.is_remote({.path = folder}));
    CHECK_FALSE(storage.is_remote({.path = "/s3://local"}));
  }
  shut_down_s3();
}

TEST_CASE("a local file that was cut short is an error, not a short read") {
  const Folder folder;
  Storage storage;
  const FileInfo file = storage.find(folder.path / "a.bin", {})->info;
  fs::resize_file(file.path, 10);
  FileBytes into(100);
  CHECK_THROWS_AS(storage.read(file, 0, into, {}), FileChanged);
}

}  // namespace tokenlane::kit
