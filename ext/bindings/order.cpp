#include "order/order.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using Counts = std::vector<int64_t>;

void bind_mixture(nb::module_& module) {
  using order::Mixture;
  module.attr("NEVER") = order::Spread::kNever;
  nb::class_<order::Stage>(module, "Stage")
      .def(nb::init<int64_t, int64_t, Counts, Counts, bool>(), "first_sequence"_a, "length"_a,
           "weights"_a, "limits"_a, "in_turn"_a = false);
  nb::class_<Mixture>(module, "Mixture")
      .def(
          "__init__",
          [](Mixture* self, uint64_t seed, int64_t epoch, std::vector<order::Stage> stages,
             Counts positions) {
            const Key key = Key(seed).with(order::Purpose::kMix).with(epoch);
            new (self) Mixture(key, std::move(stages), std::move(positions));
          },
          "seed"_a, "epoch"_a, "stages"_a, "positions"_a)
      .def("positions", &Mixture::positions)
      .def("sequence_of", &Mixture::sequence_of)
      .def("filler", [](const Mixture& mixture) {
        std::vector<std::pair<int64_t, int64_t>> runs;
        for (const Range run : mixture.filler()) runs.emplace_back(run.begin, run.end);
        return runs;
      });
}

}  // namespace

void bind_order(nb::module_& module) {
  nb::class_<StepsFrom>(module, "StepsFrom").def(nb::init<int64_t, int64_t, int64_t>());
  nb::class_<Share>(module, "Share")
      .def(nb::init<std::vector<StepsFrom>, Range, int32_t, int32_t>());
  const nb::class_<Order> any_order(module, "Order");

  bind_mixture(module);
  bind_tapes(module);
  nb::class_<order::Order, Order>(module, "Order2")
      .def(nb::init<std::shared_ptr<const order::Mixture>,
                    const std::vector<std::optional<order::Source>>&>())
      .def("sequences_of", [](const order::Order& self, int32_t source, const Counts& rows) {
        return array_of(self.sequences_of(source, rows));
      });
}

}  // namespace tokenlane::bindings
