#include "order/order.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "order/allowance.h"
#include "order/dealer.h"
#include "tokens/blocks.h"
#include "tokens/first_rows.h"
#include "tokens/kept_chunk.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

void bind_blocks(nb::module_& module) {
  nb::enum_<Packing>(module, "Packing")
      .value("CONCAT", Packing::kConcat)
      .value("ROWS", Packing::kRows)
      .value("BEST_FIT", Packing::kBestFit);
  nb::class_<Cut>(module, "Cut")
      .def(nb::init<Packing, int64_t, std::optional<int32_t>, int64_t, bool, int64_t, bool>(),
           "packing"_a, "block_tokens"_a, "eos"_a.none(), "seq_len"_a, "truncate"_a = false,
           "piece_multiple"_a = 1, "joins"_a = false)
      .def("without_bins",
           [](const Cut& it) { return Cut{Packing::kRows, it.block_tokens, it.eos, 1}; })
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
      .def("ring", [](const Blocks& all, const std::string& name, OrderSettings settings) {
        return Ring(all.starts(), name, settings);
      });
}

}  // namespace

void bind_order(nb::module_& module) {
  module.attr("CIRCLE") = kCircle;
  nb::class_<Range>(module, "Range").def(nb::init<int64_t, int64_t>());
  nb::class_<OrderSettings>(module, "OrderSettings")
      .def(nb::init<uint64_t, int32_t, bool, int64_t, int64_t>(), "seed"_a, "lanes"_a, "shuffle"_a,
           "stride"_a, "first_epoch"_a = 0);
  nb::class_<Ring>(module, "Ring")
      .def("__init__", [](Ring* ring, int64_t units, OrderSettings settings) {
        new (ring) Ring(std::make_shared<BlockStarts>(BlockStarts{0, units}), "", settings);
      });
  nb::class_<Stage>(module, "Stage")
      .def(nb::init<int64_t, int64_t, std::vector<Range>, bool>(), "first_sequence"_a, "length"_a,
           "arcs"_a, "is_filler"_a = false);
  nb::class_<Allowance>(module, "Allowance")
      .def(nb::init<OrderSettings, const std::vector<Ring>&, const std::vector<int64_t>&>())
      .def("first_overdraft",
           [](const Allowance& allowance, const Stage& stage, int64_t end) {
             const auto found = allowance.first_overdraft(stage, end);
             return found ? std::optional(std::pair(found->round, found->source)) : std::nullopt;
           })
      .def("spend", &Allowance::spend);
  nb::class_<StepsFrom>(module, "StepsFrom").def(nb::init<int64_t, int64_t, int64_t>());
  nb::class_<Share>(module, "Share")
      .def(nb::init<std::vector<StepsFrom>, Range, int32_t, int32_t>());
  nb::class_<Order>(module, "Order")
      .def(nb::init<OrderSettings, std::vector<Ring>, std::vector<Stage>, bool, bool>(),
           "settings"_a, "rings"_a, "stages"_a, "single_epoch"_a, "interleaved"_a = false)
      .def("units_in", &Order::units_in, nb::call_guard<WithoutGil>());
  bind_blocks(module);
}

}  // namespace tokenlane::bindings
