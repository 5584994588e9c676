#include "kit/loading.h"

#include "catalog/by_token.h"
#include "catalog/survey.h"
#include "order/order.h"
#include "tokens/prepare.h"

namespace tokenlane::kit {

namespace {

void unwatched(int64_t /*done*/) {}

std::shared_ptr<Batch> wait_for_batch(Prefetcher& prefetcher) {
  for (;;) {
    if (auto batch = prefetcher.pop()) return batch;
    if (!prefetcher.wait(std::chrono::seconds(60))) throw std::logic_error("it hangs");
  }
}

std::shared_ptr<Order> order_of(std::shared_ptr<const BlockStarts> starts, int64_t length,
                                int32_t lanes, bool shuffle, int32_t sources = 1) {
  const order::Stage stage{0, length, std::vector<int64_t>(sources, 1),
                           std::vector<int64_t>(sources, order::Spread::kNever)};
  const order::SourceSettings source{.tape = std::make_shared<order::Tape>(std::move(starts), 1),
                                     .shuffle = shuffle,
                                     .lanes = lanes,
                                     .visits = 2};
  const auto mixture =
      std::make_shared<order::Mixture>(Key(0), std::vector{stage}, std::vector<int64_t>(sources));
  return std::make_shared<order::Order>(
      mixture, std::vector(sources, std::optional(order::Source(source, {{0, length}}))));
}

}  // namespace

Index index_of(MemoryStore& store, const std::vector<WantedColumn>& columns) {
  return index_of(store, {store.info(), readers().front()}, columns);
}

Index index_of(MemoryStore& store, const ListedFile& listed,
               const std::vector<WantedColumn>& columns) {
  Workspace workspace{std::stop_token()};
  const auto file =
      std::make_shared<IndexedFile>(listed.reader->index(store, listed, columns, workspace));
  Index index{.files = {file}};
  for (const WantedColumn& it : columns) {
    index.columns.push_back(it.name.empty() ? file->default_column : it.name);
  }
  return index;
}

Index index_of(MemoryStore& store, const Cut& cut, bool with_labels, bool seek_tables) {
  std::vector<WantedColumn> wanted(1);
  if (with_labels) wanted.push_back({"labels", Role::kAligned});
  const Index index = prepare_index(store, index_of(store, wanted), cut, false, unwatched);
  return prepare_index(store, index, {.block_tokens = 1}, seek_tables, unwatched);
}

std::shared_ptr<TableBatch> load_table(std::shared_ptr<Store> store, const Index& index,
                                       int64_t block_values, bool keep_chunks, int threads) {
  const auto table = std::make_shared<const Table>(std::move(store), index, block_values);
  std::vector<Shape> shapes;
  for (const Column& column : table->columns()) {
    const int lists = is_text(column.leaf) ? 0 : column.leaf.max_repetition;
    shapes.push_back({std::vector<int32_t>(lists, 3), block_values % 2 == 0});
  }
  Prefetcher prefetcher(
      order_of(table->starts(), 1, 4, true),
      std::make_shared<TablePacker>(table, shapes, keep_chunks),
      Share{.step_sizes = {{.step_size = table->starts()->back()}}, .steps = {0, 1}},
      {threads, kMiB}, std::make_shared<Meter>());
  return std::static_pointer_cast<TableBatch>(wait_for_batch(prefetcher));
}

Loading::Loading(std::shared_ptr<Store> store, const Index& index, Settings settings) {
  settings.cut.truncate = settings.cut.packing == Packing::kRows;
  const auto source = std::make_shared<const Blocks>(std::move(store), index, settings.cut);
  const int64_t units = source->starts()->back();
  if (units == 0) throw DataError("it has no tokens");
  const int64_t length = settings.cut.packing == Packing::kConcat ? settings.cut.seq_len : 1;
  const int64_t steps = divide_up(settings.epochs * units, settings.batch_size * length);
  Reading reading{.blocks = source};
  if (settings.keeps_chunks) reading.kept = std::make_shared<ChunkCache>();
  for (int32_t column = 1; column < std::ssize(index.columns); ++column) {
    reading.aligned.push_back({column});
    settings.options.depths.push_back(values_a_token(*index.files[0], column));
  }
  settings.options.fills.resize(reading.aligned.size());
  settings.targets.sources.resize(settings.sources);
  steps_ = steps;
  new_order_ = [=] {
    return order_of(source->starts(), length, settings.lanes, settings.shuffle, settings.sources);
  };
  prefetcher_ = std::make_unique<Prefetcher>(
      new_order_(),
      std::make_shared<Finisher>(
          std::make_shared<TokenPacker>(std::vector(settings.sources, reading), settings.options),
          IntervalRules(), settings.targets, settings.layout),
      Share{.step_sizes = {{.step_size = settings.batch_size}}, .steps = {0, steps}},
      settings.resources, std::make_shared<Meter>());
}

std::shared_ptr<FinishedBatch> Loading::next() try {
  return std::static_pointer_cast<FinishedBatch>(wait_for_batch(*prefetcher_));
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
