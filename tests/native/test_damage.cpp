// Damage that once led to a crash or to undefined behaviour.
#include <doctest/doctest.h>

#include <limits>

#include "decode/slice.h"
#include "kit/arrow_files.h"
#include "kit/loading.h"

namespace tokenlane::kit {
namespace {

struct Sample {
  explicit Sample(const Rows& rows, const Layout& layout = {}, const Cut& cut = {})
      : store(std::make_shared<MemoryStore>(write_with_arrow(rows, layout))),
        file(*index_of(*store, cut).files[0]) {}

  [[nodiscard]] Index index() const {
    return {{"input_ids"}, {std::make_shared<IndexedFile>(file)}};
  }

  std::shared_ptr<MemoryStore> store;
  IndexedFile file;
};

}  // namespace

TEST_CASE("an index that gives a block more bins than tokens is refused") {
  const Cut cut{Packing::kBestFit, 1000, std::nullopt, 1};
  Sample sample({{1, 2}, {3}}, {}, cut);
  int64_t& bins = sample.file.bins.at(cut.bins_key()).at(0);
  CHECK(Source(sample.store, sample.index(), cut).units_in(0) == 3);
  for (const int64_t wrong : {int64_t{4}, std::numeric_limits<int64_t>::max()}) {
    bins = wrong;
    CHECK_THROWS_AS(Source(sample.store, sample.index(), cut), DataError);
  }
}

TEST_CASE("an index that names a codec which this build lacks gives an error with the file") {
  Sample sample(random_rows(50, 30, 100));
  sample.file.columns[0].chunks[0].codec = 15;
  for (const Cut& cut : {Cut{.block_tokens = 100, .seq_len = 8}, Cut{Packing::kRows, 9999, 1, 8}}) {
    CHECK_THROWS_WITH_AS(Loading(sample.store, sample.index(), {.cut = cut}).next(),
                         doctest::Contains("memory.parquet"), DataError);
  }
}

TEST_CASE("a page with more null items than rows is refused, not mapped backwards") {
  Rows rows(60, std::vector<int64_t>(64, 1));
  std::fill_n(rows[30].begin(), 25, kNull);
  Sample sample(rows, {.page_bytes = 1, .dictionary = false, .version_2 = true});
  // As from a footer with no histograms, where a null item looks like an empty row.
  Chunk& chunk = sample.file.columns[0].chunks[0];
  chunk.tokens -= 25;
  chunk.documents -= 25;
  Workspace workspace{std::stop_token()};
  CHECK_THROWS_WITH_AS(build_page_map(*sample.store, {&sample.file}, true, workspace),
                       doctest::Contains("row 30 of the file, position 0: a null"), DataError);
}

}  // namespace tokenlane::kit
