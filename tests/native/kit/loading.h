// What tokenlane.Loader does, for one file and one rank.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "items/finisher.h"
#include "kit/memory_store.h"
#include "prefetch/prefetcher.h"
#include "table/table_packer.h"

namespace tokenlane::kit {

struct Settings {
  Cut cut{.block_tokens = 100, .seq_len = 16};
  int32_t sources = 1;  // They all have the same data.
  int32_t lanes = 1;
  bool shuffle = false;
  int64_t batch_size = 4;
  int64_t epochs = 1;  // With the step that runs into the next.
  bool keeps_chunks = false;
  PackOptions options;
  TargetRules targets;
  std::optional<ItemLayout> layout;
  Resources resources{.threads = 1, .memory_budget = 64 * kMiB};
};

inline constexpr bool kWithLabels = true;

// With `seek_tables`, as `tokenlane index` leaves it.
Index index_of(MemoryStore& store, const Cut& cut = {}, bool with_labels = false,
               bool seek_tables = false);

// Every row of a table's columns, shuffled, as one batch. Lists are cut to three items.
std::shared_ptr<TableBatch> load_table(std::shared_ptr<Store> store, const Index& index,
                                       int64_t block_values, bool keep_chunks, int threads = 1);

// The index of one file, for these columns. By default it is the store's own, as Parquet.
Index index_of(MemoryStore& store, const ListedFile& listed,
               const std::vector<WantedColumn>& columns);
Index index_of(MemoryStore& store, const std::vector<WantedColumn>& columns);

class Loading {
 public:
  Loading(std::shared_ptr<Store> store, const Index& index, Settings settings);

  // Waits for the next batch. Null after the last, or after close().
  std::shared_ptr<FinishedBatch> next();
  // The tokens of all batches to come.
  std::vector<int32_t> rest();

  // As set_weights does, but with the weights that it has. `step` is the next.
  bool steer(int64_t step) { return prefetcher_->steer(new_order_(), {step, steps_}); }

  [[nodiscard]] Prefetcher& prefetcher() const { return *prefetcher_; }

 private:
  int64_t steps_ = 0;
  std::function<std::shared_ptr<Order>()> new_order_;
  std::unique_ptr<Prefetcher> prefetcher_;
};

}  // namespace tokenlane::kit
