// A whole file, through the index, verification and every packing.
#include "fuzz/streams.h"
#include "fuzz/target.h"
#include "kit/arrow_files.h"

namespace tokenlane::kit {
namespace {

bool verifies(Store& store, const IndexedFile& file) {
  bool clean = true;
  Workspace workspace{std::stop_token()};
  for (int32_t group = 0; group < std::ssize(file.columns[0].chunks); ++group) {
    file.reader->find_faults(store, {&file, 0, group}, allowed_values(Role::kTokens), workspace,
                             [&](const Fault& /*fault*/) { clean = false; });
  }
  return clean;
}

void compare_with_arrow(const FileBytes& file, const std::vector<int32_t>& tokens) {
  const std::optional<Rows> rows = read_with_arrow(file);
  if (!rows) return;
  size_t next = 0;
  for (const auto& row : *rows) {
    for (const int64_t id : row) {
      promise(next < tokens.size() && tokens[next++] == id, "the tokens are Arrow's");
    }
  }
}

void check(const FileBytes& bytes) try {
  const auto store = std::make_shared<MemoryStore>(bytes);
  Index index = index_of(*store);
  if (index.files[0]->rows == 0 || !is_small(index)) return;
  const bool clean = verifies(*store, *index.files[0]);
  if (clean) {
    const auto tokens = Loading(store, index, {.batch_size = 16}).rest();
    // Where there are other columns, a mutation may have changed which comes first.
    if (index.files[0]->columns[0].chunks[0].offset == 4) compare_with_arrow(bytes, tokens);
    index = index_of(*store, kBestFitCut);
  }
  stream_every_way(store, index);
  index = index_of(*store, Cut{}, kWithLabels, true);
  if (is_small(index)) stream_every_way(store, index);
} catch (const DataError&) {
  return;
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check({data, data + size});
  return 0;
}
