// A whole file as a table, whose levels, nulls and lists of lists have readers of their own.
#include "fuzz/streams.h"
#include "fuzz/target.h"

namespace tokenlane::kit {
namespace {

void check(const FileBytes& bytes) try {
  const auto store = std::make_shared<MemoryStore>(bytes);
  const Index index = index_of(*store, std::vector{WantedColumn{"x", Role::kTable}});
  if (!is_small(index)) return;
  load_table(store, index, 10'000, false);
  load_table(store, index, 25, true);
  load_table(store, index, 9, false);  // So few rows at a time that their pages must be mapped.
} catch (const DataError&) {
  return;
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check({data, data + size});
  return 0;
}
