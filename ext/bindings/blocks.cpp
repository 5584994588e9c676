#include "tokens/blocks.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "bindings/common.h"
#include "tokens/first_rows.h"
#include "tokens/kept_chunk.h"

namespace tokenlane::bindings {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

void bind_blocks(nb::module_& module) {
  nb::class_<Range>(module, "Range").def(nb::init<int64_t, int64_t>());
  const nb::class_<Starts> starts(module, "Starts");
  nb::enum_<Packing>(module, "Packing")
      .value("CONCAT", Packing::kConcat)
      .value("ROWS", Packing::kRows)
      .value("BEST_FIT", Packing::kBestFit);
  nb::class_<Cut>(module, "Cut")
      .def(nb::init<Packing, int64_t, std::optional<int32_t>, int64_t, bool, int64_t, bool, bool>(),
           "packing"_a, "block_tokens"_a, "eos"_a.none(), "seq_len"_a, "truncate"_a = false,
           "piece_multiple"_a = 1, "joins"_a = false, "rounds"_a = false)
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
      .def("bytes_to_keep", bytes_to_keep)
      .def("file_of", [](const Blocks& all, int64_t block) { return all.block(block).file; })
      .def("row_group_of",
           [](const Blocks& all, int64_t file, int64_t row) {
             return place_of(*all.stored().files.at(file), row).row_group;
           })
      .def("rows_are_packed",
           [](const Blocks& all, int64_t length) {
             return interruptibly([&](Workspace& it) { return rows_are_packed(all, length, it); });
           })
      .def("documents_are_parted_by",
           [](const Blocks& all, int32_t id) {
             return interruptibly(
                 [&](Workspace& it) { return documents_are_parted_by(all, id, it); });
           })
      .def("first_values",
           [](const Blocks& all, int32_t column) {
             return array_of(
                 interruptibly([&](Workspace& it) { return first_values(all, column, it); }));
           })
      .def(
          "first_positions",
          [](const Blocks& all) {
            return array_of(interruptibly([&](Workspace& it) { return first_positions(all, it); }));
          })
      .def_prop_ro("starts", [](const Blocks& all) { return Starts{all.starts()}; });
}

}  // namespace tokenlane::bindings
