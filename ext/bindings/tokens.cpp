#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "bindings/token_array.h"
#include "tokens/find.h"
#include "tokens/token_packer.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

template <auto kVector>
auto vector_view(TokenBatch& batch) {
  auto& values = batch.*kVector;
  return numpy_view(values.data(), {values.size()}, batch.shared_from_this());
}

Array<int32_t> matrix_view(const TokenBatch& batch, const Buffer& buffer) {
  return numpy_view(
      buffer.data<int32_t>(),
      {static_cast<size_t>(batch.rows), static_cast<size_t>(batch.width * batch.depth_of(buffer))},
      batch.shared_from_this());
}

TokenArray tokens_of(const TokenBatch& batch) {
  return {std::static_pointer_cast<const TokenBatch>(batch.shared_from_this())};
}

Array<int64_t> origins_of(TokenBatch& batch) {
  static_assert(sizeof(PieceOrigin) == 3 * sizeof(int64_t));
  return numpy_view(&batch.origins.front().file, {batch.origins.size(), 3},
                    batch.shared_from_this());
}

auto take_rows_ahead(const TokenBatch& batch) {
  return batch.rows_ahead ? batch.rows_ahead->take() : std::vector<RowsAhead::Rows>();
}

auto losses(const TokenBatch& batch) {
  List<Tuple<int64_t, int64_t, int64_t, int64_t, nb::str>> all;
  for (const LostTokens& it : batch.losses) {
    all.append(nb::make_tuple(it.source, it.file, it.row_group, it.tokens, text_to_str(it.damage)));
  }
  return all;
}

void bind_reading(nb::module_& module) {
  nb::class_<Exclusions>(module, "Exclusions")
      .def(nb::init<>())
      .def("add_file", &Exclusions::add_file)
      .def("add_row_group", &Exclusions::add_row_group)
      .def("add_row", &Exclusions::add_row);
  nb::enum_<Boundaries>(module, "Boundaries")
      .value("NONE", Boundaries::kNone)
      .value("POSITIONS", Boundaries::kPositions)
      .value("LENGTHS", Boundaries::kLengths)
      .value("STARTS", Boundaries::kStarts);
  nb::class_<Aligned>(module, "Aligned").def(nb::init<int32_t, int32_t>());
  module.attr("ONES") = Aligned::kOnes;
  nb::class_<Filling>(module, "Filling")
      .def(nb::init<int64_t, int64_t, int32_t, int32_t, int32_t, std::optional<int32_t>,
                    std::optional<int32_t>, std::optional<int32_t>>(),
           "rate"_a, "spm_rate"_a, "prefix"_a, "middle"_a, "suffix"_a, "bos"_a.none(),
           "eos"_a.none(), "eod"_a.none());
  module.attr("ALWAYS") = Filling::kAlways;
  module.attr("SENTINELS") = Filling::kSentinels;
  nb::class_<Reading>(module, "Reading")
      .def(
          "__init__",
          [](Reading* self, std::shared_ptr<const Blocks> blocks, std::vector<Aligned> aligned,
             Boundaries boundaries, std::shared_ptr<const Exclusions> exclusions, bool keeps_chunks,
             std::optional<int32_t> sampled_eos, std::optional<Filling> filling) {
            new (self) Reading{std::move(blocks),
                               std::move(aligned),
                               boundaries,
                               std::move(exclusions),
                               keeps_chunks ? std::make_shared<ChunkCache>() : nullptr,
                               sampled_eos,
                               filling};
          },
          "blocks"_a, "aligned"_a, "boundaries"_a, "exclusions"_a, "keeps_chunks"_a,
          "sampled_eos"_a.none(), "filling"_a.none());
}

}  // namespace

void bind_tokens(nb::module_& module) {
  // A view holds the batch itself, where a property would tie it to `self`.
  constexpr auto kAsView = nb::rv_policy::reference;
  nb::class_<TokenBatch, Batch>(module, "TokenBatch")
      .def_ro("step", &TokenBatch::step)
      .def_prop_ro("tokens", tokens_of, nb::sig("def tokens(self) -> TokenArray"))
      .def_ro("width", &TokenBatch::width)
      .def("aligned",
           [](const TokenBatch& it, size_t i) { return matrix_view(it, it.aligned.at(i)); })
      .def_prop_ro("boundaries", vector_view<&TokenBatch::boundaries>, kAsView)
      .def_prop_ro("lengths", vector_view<&TokenBatch::lengths>, kAsView)
      .def_prop_ro("sequences", vector_view<&TokenBatch::sequences>, kAsView)
      .def_ro("sources", &TokenBatch::sources)
      .def_prop_ro("origins", origins_of, kAsView)
      .def_ro("after_gaps", &TokenBatch::after_gaps)
      .def_ro("infilled", &TokenBatch::infilled)
      .def("take_rows_ahead", take_rows_ahead)
      .def("losses", losses);
  bind_reading(module);

  nb::class_<PackOptions>(module, "PackOptions")
      .def(nb::init<int32_t, std::vector<int32_t>, std::vector<int32_t>, bool, bool, bool, uint64_t,
                    bool>(),
           "pad"_a, "fills"_a, "depths"_a, "lookahead"_a, "pad_damage"_a, "trace"_a, "seed"_a,
           "lists_rows_ahead"_a);
  nb::class_<TokenPacker, Packer>(module, "TokenPacker")
      .def(nb::init<std::vector<Reading>, PackOptions>());

  module.def("find_row", [](const Order& order, int32_t number, const Blocks& all, int64_t file,
                            int64_t row, int64_t sequences, int64_t lookahead) {
    return interruptibly([&](Workspace& workspace) {
      return find_row(order, number, all, file, row, sequences, lookahead, workspace);
    });
  });
}

}  // namespace tokenlane::bindings
