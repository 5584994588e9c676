#include "prefetch/forecast.h"

#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "order/locate.h"

namespace tokenlane::bindings {

void bind_forecast(nb::module_& module) {
  nb::class_<Forecast>(module, "Forecast")
      .def_ro("lanes", &Forecast::lanes)
      .def_ro("part_bytes", &Forecast::part_bytes)
      .def_ro("enough_budget", &Forecast::enough_budget)
      .def_ro("part_reads", &Forecast::part_reads);
  module.def("forecast", forecast);
  module.def("locate", [](const Order& order, Range sequences) {
    return array_of(interruptibly([&](Workspace& /*space*/) { return locate(order, sequences); }));
  });
}

}  // namespace tokenlane::bindings
