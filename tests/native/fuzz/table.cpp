// A whole file as a table, whose levels, nulls and lists of lists have readers of their own.
#include "fuzz/streams.h"
#include "fuzz/target.h"
#include "table/table_packer.h"

namespace tokenlane::kit {
namespace {

void stream(const std::shared_ptr<Store>& store, const Index& index, int64_t block_values) {
  const auto table = std::make_shared<const Table>(store, index, block_values);
  const std::vector<int32_t> lengths(table->columns()[0].leaf.max_repetition, 3);
  const OrderSettings order{.lanes = 2, .shuffle = true};
  Prefetcher prefetcher(
      std::make_shared<Order>(order, std::vector{Ring(table->starts(), "default", order)},
                              std::vector{Stage{.arcs = {{0, kCircle}}}}, false),
      std::make_shared<TablePacker>(table, std::vector{Shape{lengths, block_values % 2 == 0}},
                                    /*keep_pages=*/block_values < 100),
      Share{.paces = {{.step_size = table->starts()->back()}}, .steps = {0, 1}},
      {.memory_budget = kMiB}, std::make_shared<Meter>());
  promise(prefetcher.wait(std::chrono::seconds(60)), "it does not hang");
  promise(prefetcher.pop() != nullptr, "a batch, or an error");
}

void check(const FileBytes& bytes) try {
  const auto store = std::make_shared<MemoryStore>(bytes);
  Workspace workspace{std::stop_token()};
  const Index index{{"x"},
                    {std::make_shared<IndexedFile>(index_file(*store, store->info(), true,
                                                              {{"x", Role::kTable}}, workspace))}};
  if (!is_small(index)) return;
  stream(store, index, 25);
  stream(store, index, 10'000);
} catch (const DataError&) {
  return;
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check({data, data + size});
  return 0;
}
