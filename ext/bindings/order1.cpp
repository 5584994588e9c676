#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "order1/allowance.h"
#include "order1/order.h"

namespace tokenlane::bindings {

void bind_order1(nb::module_& module) {
  using namespace nb::literals;  // NOLINT(google-build-using-namespace)
  using order1::Allowance, order1::Ring, order1::Settings, order1::Stage;
  module.attr("CIRCLE") = order1::kCircle;
  nb::class_<Settings>(module, "RingSettings")
      .def(nb::init<uint64_t, int32_t, bool, int64_t, int64_t>(), "seed"_a, "lanes"_a, "shuffle"_a,
           "stride"_a, "first_epoch"_a = 0);
  nb::class_<Ring>(module, "Ring")
      .def("__init__", [](Ring* ring, const Starts& starts, const std::string& name,
                          Settings settings) { new (ring) Ring(starts.of_blocks, name, settings); })
      .def("__init__", [](Ring* ring, int64_t units, Settings settings) {
        new (ring) Ring(std::make_shared<BlockStarts>(BlockStarts{0, units}), "", settings);
      });
  nb::class_<Stage>(module, "Arcs")
      .def(nb::init<int64_t, int64_t, std::vector<Range>, bool>(), "first_sequence"_a, "length"_a,
           "arcs"_a, "is_filler"_a = false);
  nb::class_<Allowance>(module, "Allowance")
      .def(nb::init<Settings, const std::vector<Ring>&, const std::vector<int64_t>&>())
      .def("first_overdraft",
           [](const Allowance& allowance, const Stage& stage, int64_t end) {
             const auto found = allowance.first_overdraft(stage, end);
             return found ? std::optional(std::pair(found->round, found->source)) : std::nullopt;
           })
      .def("spend", &Allowance::spend);
  nb::class_<order1::Order, Order>(module, "Order1")
      .def(nb::init<Settings, std::vector<Ring>, std::vector<Stage>, bool, bool>(), "settings"_a,
           "rings"_a, "stages"_a, "single_epoch"_a, "interleaved"_a = false)
      .def("units_in", &order1::Order::units_in, nb::call_guard<WithoutGil>());
}

}  // namespace tokenlane::bindings
