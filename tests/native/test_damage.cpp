// Damage that once led to a crash or to undefined behaviour.
#include <doctest/doctest.h>

#include <limits>

#include "formats/parquet/page_map.h"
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

// No rows, and a schema of `chains` columns, each an integer inside `depth` - 1 structs.
MemoryStore nested_schema(uint32_t depth, char chains) {
  using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
  const auto group = [](int children) {
    return "\x35\x00\x18\x01g\x15"s + static_cast<char>(2 * children) + '\0';
  };
  std::string footer = "\x15\x02\x19\xfc";
  const uint32_t nodes = 1 + (chains * depth);
  for (const int shift : {0, 7, 14}) footer += static_cast<char>((nodes >> shift) | 0x80);
  footer += static_cast<char>(nodes >> 21) + group(chains);
  for (uint32_t i = 1; i < nodes; ++i) {
    footer += i % depth == 0 ? "\x15\x02\x25\x00\x18\x01i\x00"s : group(1);
  }
  footer += "\x16\x00\x19\x0c\x00"s;
  const auto size = static_cast<uint32_t>(footer.size());
  const std::string file =
      "PAR1" + footer + std::string(reinterpret_cast<const char*>(&size), 4) + "PAR1";
  return MemoryStore({file.begin(), file.end()});
}

}  // namespace

TEST_CASE("a schema nested deeply enough to overflow the stack is refused") {
  MemoryStore deepest = nested_schema(256, 3);
  CHECK(index_of(deepest).files[0]->is_data);
  for (const uint32_t depth : {257, 200'000}) {
    MemoryStore deeper = nested_schema(depth, 1);
    CHECK_THROWS_WITH_AS(index_of(deeper), doctest::Contains("limit of 256 levels"), DataError);
  }
}

TEST_CASE("an index that gives a block more bins than tokens is refused") {
  const Cut cut{Packing::kBestFit, 1000, std::nullopt, 1};
  Sample sample({{1, 2}, {3}}, {}, cut);
  int64_t& bins = sample.file.bins.at(cut.bins_key()).at(0);
  CHECK(Blocks(sample.store, sample.index(), cut).units_in(0) == 3);
  for (const int64_t wrong : {int64_t{4}, std::numeric_limits<int64_t>::max()}) {
    bins = wrong;
    CHECK_THROWS_AS(Blocks(sample.store, sample.index(), cut), DataError);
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
