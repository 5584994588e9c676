#include "tokens/blocks.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <numeric>

#include "bindings/common.h"
#include "catalog/selection/view.h"
#include "catalog/survey.h"
#include "tokens/best_fit.h"
#include "tokens/kept_chunk.h"

namespace tokenlane::bindings {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

namespace {

// A column's values in the first `most` units of a block, and where each document's values end.
auto read_front(const Blocks& all, int64_t number, int32_t column, int64_t most) {
  if (number < 0 || number + 1 >= std::ssize(*all.starts())) throw nb::index_error();
  if (column < 0 || column >= std::ssize(all.index().columns)) throw nb::index_error();
  const Block block = all.block(number);
  const Range front{block.range.begin, block.range.begin + std::min(block.range.size(), most)};
  std::vector<int32_t> ends;
  std::vector<int32_t> values = interruptibly([&](Workspace& workspace) {
    const SliceRequest request{block.chunk.in_column(column), all.cut().axis(), front};
    const Slice slice = read_slice(all.store(), all.cache(), request, workspace);
    for (const Pieces::Entry& it : slice.pieces.entries) ends.push_back(it.end_value);
    std::vector<int32_t> wide(slice.pieces.tokens());
    slice.values.copy(0, std::ssize(wide), wide.data());
    return wide;
  });
  return std::pair(array_of(std::move(values)), array_of(std::move(ends)));
}

using Numbers = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig>;

// Of each file, and then the number of all.
Array<int64_t> first_blocks(const Blocks& all) {
  std::vector<int64_t> firsts;
  for (int64_t file = 0; file <= std::ssize(all.index().files); ++file) {
    firsts.push_back(all.blocks_of(file, 0).begin);
  }
  return array_of(std::move(firsts));
}

// The tokens or documents in each of those blocks.
Array<int64_t> sizes_of(const Blocks& all, int64_t first, int64_t end) {
  std::vector<int64_t> sizes;
  for (int64_t block = first; block < end; ++block) sizes.push_back(all.block(block).range.size());
  return array_of(std::move(sizes));
}

// Each one's two edges.
Array<int64_t> runs_of(const Blocks& all, int64_t file) {
  const Axis axis = all.cut().eos ? Axis::kTokensAndEos : Axis::kTokens;
  return array_of(interruptibly([&](const Workspace& workspace) {
    std::vector<int64_t> edges;
    for (const Range run :
         stored_runs(all.store(), *all.stored().files.at(file), axis, workspace)) {
      edges.insert(edges.end(), {run.begin, run.end});
    }
    return edges;
  }));
}

// For pieces of those sizes, of which each block has those from its `firsts` on. Two numbers for
// each part that they are split into, in storage order: its start in its piece, and the first unit
// of its bin within the block.
Array<int32_t> fit(const Blocks& all, const Numbers& sizes, const Numbers& firsts) {
  const auto fit_block = [&](int64_t block, const Workspace& /*workspace*/) {
    const std::vector<int32_t> lengths(sizes.data() + firsts(block),
                                       sizes.data() + firsts(block + 1));
    LargeVector<Fitted> items = fit_documents(lengths, all.cut().bin_rules()).items;
    std::ranges::sort(items, {}, [](const Fitted& it) { return std::pair(it.document, it.start); });
    std::vector<int32_t> parts;
    for (const Fitted& it : items) {
      parts.insert(parts.end(), {it.start, static_cast<int32_t>(it.bin * all.cut().units_a_bin())});
    }
    return parts;
  };
  std::vector<int64_t> numbers(firsts.size() - 1);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<int32_t> parts;
  for (const auto& own : read_each(numbers, threads_for(all.store()), fit_block)) {
    parts.insert(parts.end(), own.begin(), own.end());
  }
  return array_of(std::move(parts));
}

}  // namespace

void bind_blocks(nb::module_& module) {
  nb::class_<Range>(module, "Range").def(nb::init<int64_t, int64_t>());
  const nb::class_<Starts> starts(module, "Starts");
  nb::enum_<Packing>(module, "Packing")
      .value("CONCAT", Packing::kConcat)
      .value("ROWS", Packing::kRows)
      .value("BEST_FIT", Packing::kBestFit);
  nb::class_<Cut>(module, "Cut")
      .def(nb::init<Packing, int64_t, std::optional<int32_t>, int64_t, bool, int64_t, bool, bool,
                    int64_t, int64_t, bool>(),
           "packing"_a, "block_tokens"_a, "eos"_a.none(), "seq_len"_a, "truncate"_a = false,
           "piece_multiple"_a = 1, "joins"_a = false, "rounds"_a = false, "max_documents"_a = 0,
           "sentinels"_a = 0, "bins_as_concat"_a = false)
      .def("without_bins",
           [](const Cut& it) {
             return Cut{.packing = Packing::kRows,
                        .block_tokens = it.block_tokens,
                        .eos = it.eos,
                        .seq_len = 1,
                        .rounds = it.rounds};
           })
      .def_prop_ro("bins_key", &Cut::bins_key)
      .def_prop_ro("has_bins", [](const Cut& it) { return it.packing == Packing::kBestFit; });

  nb::class_<Blocks>(module, "Blocks")
      .def(nb::init<std::shared_ptr<Store>, Index, Cut>())
      .def_prop_ro("units", [](const Blocks& all) { return all.starts()->back(); })
      .def_prop_ro("blocks", [](const Blocks& all) { return all.starts()->size() - 1; })
      .def_prop_ro("documents", &Blocks::documents)
      .def("bytes_to_keep", bytes_to_keep)
      .def("file_of", [](const Blocks& all, int64_t block) { return all.block(block).file; })
      .def_prop_ro("is_concat",
                   [](const Blocks& all) { return all.cut().packing == Packing::kConcat; })
      .def_prop_ro("has_bins",
                   [](const Blocks& all) { return all.cut().packing == Packing::kBestFit; })
      .def_prop_ro("units_a_bin", [](const Blocks& all) { return all.cut().units_a_bin(); })
      .def("first_blocks", first_blocks)
      .def("sizes", sizes_of)
      .def("stored_runs", runs_of)
      .def("fit", fit)
      .def("row_group_of",
           [](const Blocks& all, int64_t file, int64_t row) {
             return place_of(*all.stored().files.at(file), row).row_group;
           })
      .def("read_front", read_front, "block"_a, "column"_a, "most"_a)
      .def_prop_ro("starts", [](const Blocks& all) { return Starts{all.starts()}; });
}

}  // namespace tokenlane::bindings
