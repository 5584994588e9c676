#include "kit/loading.h"

namespace tokenlane::kit {

Index index_of(MemoryStore& store, const Cut& cut, bool with_labels, bool page_maps) {
  std::vector<WantedColumn> wanted(1);
  if (with_labels) wanted.push_back({"labels", Role::kAligned});
  Workspace workspace{std::stop_token()};
  auto file =
      std::make_shared<IndexedFile>(index_file(store, store.info(), true, wanted, workspace));
  if (cut.packing == Packing::kBestFit) {
    file->bins[cut.bins_key()] = count_bins(store, *file, cut, workspace);
  }
  for (int32_t number = 0; page_maps && number < std::ssize(file->columns); ++number) {
    Column& column = file->columns[number];
    for (int32_t group = 0; group < std::ssize(column.chunks); ++group) {
      if (column.chunks[group].tokens == 0) continue;
      column.page_maps[group] = std::make_shared<PageMap>(
          build_page_map(store, {file.get(), number, group}, true, workspace));
    }
  }
  Index index{.columns = {file->default_column}, .files = {file}};
  if (with_labels) index.columns.emplace_back("labels");
  return index;
}

Loading::Loading(std::shared_ptr<Store> store, const Index& index, Settings settings) {
  const auto source = std::make_shared<const Source>(std::move(store), index, settings.cut);
  const int64_t units = source->starts()->back();
  if (units == 0) throw DataError("it has no tokens");
  const int64_t length = settings.cut.packing == Packing::kConcat ? settings.cut.seq_len : 1;
  const OrderSettings order{.lanes = settings.lanes, .shuffle = settings.shuffle, .stride = length};
  const int64_t steps = divide_up(settings.epochs * units, settings.batch_size * length);
  settings.format.aligned.resize(index.columns.size() - 1);
  prefetcher_ = std::make_unique<Prefetcher>(
      std::make_shared<Order>(order, std::vector{Ring(source->starts(), "default", order)},
                              std::vector{Stage{.length = length, .arcs = {{0, kCircle}}}}, false),
      std::make_shared<TokenPacker>(std::vector{source}, settings.format),
      Share{.paces = {{.step_size = settings.batch_size}}, .steps = {0, steps}}, settings.resources,
      std::make_shared<Meter>());
}

std::shared_ptr<TokenBatch> Loading::next() try {
  for (;;) {
    if (auto batch = prefetcher_->pop()) return std::static_pointer_cast<TokenBatch>(batch);
    if (!prefetcher_->wait(std::chrono::seconds(60))) throw std::logic_error("it hangs");
  }
} catch (const Cancelled&) {
  return nullptr;
}

std::vector<int32_t> Loading::rest() {
  std::vector<int32_t> tokens;
  while (const auto batch = next()) {
    const int32_t* first = batch->tokens.data<int32_t>();
    tokens.insert(tokens.end(), first, first + (batch->rows * batch->width));
  }
  return tokens;
}

}  // namespace tokenlane::kit
