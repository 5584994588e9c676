#pragma once

#include <filesystem>
#include <fstream>

#include "fuzz/bundle.h"
#include "kit/arrow_files.h"

namespace tokenlane::kit {

inline FileBytes read_file(const std::filesystem::path& path) {
  std::ifstream in(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(in), {}};
}

// The files that the sidecar target's inputs describe: one of Parquet, and the seeds of the other
// formats, which lie in the folder that FUZZ_SEEDS names.
struct SidecarSample {
  SidecarSample() {
    const char* const seeds = std::getenv("FUZZ_SEEDS");
    promise(seeds != nullptr, "FUZZ_SEEDS is set");
    for (const char* target : {"flat", "ipc"}) {
      for (const auto& entry :
           std::filesystem::directory_iterator(std::filesystem::path(seeds) / target)) {
        bundles.emplace_back(ByteReader(read_file(entry.path())), *store, entry.path().filename());
      }
    }
  }

  std::shared_ptr<MemoryStore> store = std::make_shared<MemoryStore>(
      write_with_arrow(random_rows(24, 30, 50),
                       {.rows_a_group = 12, .page_bytes = 40, .page_index = true, .columns = 2}));
  std::vector<Bundle> bundles;
};

}  // namespace tokenlane::kit
