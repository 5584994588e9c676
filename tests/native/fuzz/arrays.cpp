// An Arrow file, or a flat one with its partners, through the index, verification and every
// packing.
#include <arrow/api.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>

#include "fuzz/bundle.h"
#include "fuzz/streams.h"
#include "tokens/prepare.h"

namespace tokenlane::kit {
namespace {

// Nothing unless it is a stream that Arrow finds valid, with a list of int32.
std::optional<std::vector<int32_t>> ids_by_arrow(const FileBytes& file, const std::string& name) {
  const auto bytes = std::make_shared<arrow::io::BufferReader>(arrow::Buffer::FromVector(file));
  const auto table = arrow::ipc::RecordBatchStreamReader::Open(bytes).Map(
      [](const auto& it) { return it->ToTable(); });
  if (!table.ok() || !(*table)->ValidateFull().ok()) return std::nullopt;
  const auto column = (*table)->GetColumnByName(name);
  if (!column || !column->type()->Equals(arrow::list(arrow::int32()))) return std::nullopt;
  std::vector<int32_t> ids;
  for (const auto& chunk : column->chunks()) {
    const auto items = static_cast<const arrow::ListArray&>(*chunk).Flatten().ValueOrDie();
    for (const auto id : static_cast<const arrow::Int32Array&>(*items))
      ids.push_back(id.value_or(-1));
  }
  return ids;
}

void check(const std::shared_ptr<MemoryStore>& store, const Bundle& bundle) try {
  const Index uncounted = index_of(*store, bundle.listed, bundle.columns);
  if (uncounted.files[0]->rows == 0 || !is_small(uncounted)) return;
  stream_every_way(store, uncounted);
  const Index index = prepare_index(*store, uncounted, kBestFitCut, false, [](int64_t /*done*/) {});
  stream_every_way(store, index);

  const ChunkRef chunk{index.files[0].get()};
  bool clean = true;
  Workspace workspace{std::stop_token()};
  chunk.reader().find_faults(*store, chunk, allowed_values(Role::kTokens), workspace,
                             [&](const Fault& /*fault*/) { clean = false; });
  if (!clean || chunk.chunk().tokens == 0) return;
  const Slice all = read_slice(*store, ChunkCache(),
                               {chunk, Axis::kDocuments, {0, chunk.chunk().documents}}, workspace);
  promise(all.pieces.tokens() == chunk.chunk().tokens, "the documents hold every token");
  std::vector<int32_t> ids(all.pieces.tokens());
  all.values.copy(0, std::ssize(ids), ids.data());
  if (chunk.reader().format().name == "Arrow") {
    promise(ids_by_arrow(bundle.data, chunk.column().name).value_or(ids) == ids,
            "the ids are Arrow's");
  }
  if (bundle.columns.size() == 1) {
    const std::vector<int32_t> streamed = Loading(store, uncounted, {.batch_size = 16}).rest();
    promise(std::ranges::equal(ids, std::span(streamed).first(ids.size())),
            "concat gives the documents' ids");
  }
} catch (const DataError&) {
  return;
} catch (const ConfigError&) {
  return;
}

void check(ByteReader input) {
  const auto store = std::make_shared<MemoryStore>(FileBytes());
  std::optional<Bundle> bundle;
  try {
    bundle.emplace(input, *store);
  } catch (const EndOfBytes&) {
    return;
  }
  check(store, *bundle);
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check(tokenlane::ByteReader({data, size}));
  return 0;
}
