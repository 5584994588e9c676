// What tokenlane.Loader does, for one file and one rank.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "index/footer.h"
#include "kit/memory_store.h"
#include "pack/token_packer.h"
#include "prefetch/prefetcher.h"

namespace tokenlane::kit {

struct Settings {
  Cut cut{.block_tokens = 100, .seq_len = 16};
  int32_t lanes = 1;
  bool shuffle = false;
  int64_t batch_size = 4;
  int64_t epochs = 1;  // With the step that runs into the next.
  TokenFormat format{.truncate = true};
  Resources resources{.threads = 1, .memory_budget = 64 * kMiB};
};

inline constexpr bool kWithLabels = true;

// With `page_maps`, as `tokenlane index` leaves it.
Index index_of(MemoryStore& store, const Cut& cut = {}, bool with_labels = false,
               bool page_maps = false);

class Loading {
 public:
  Loading(std::shared_ptr<Store> store, const Index& index, Settings settings);

  // Waits for the next batch. Null after the last, or after close().
  std::shared_ptr<TokenBatch> next();
  // The tokens of all batches to come.
  std::vector<int32_t> rest();

  [[nodiscard]] Prefetcher& prefetcher() const { return *prefetcher_; }

 private:
  std::unique_ptr<Prefetcher> prefetcher_;
};

}  // namespace tokenlane::kit
