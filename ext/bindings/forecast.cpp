#include "prefetch/forecast.h"

#include "bindings/common.h"

namespace tokenlane::bindings {

void bind_forecast(nb::module_& module) {
  nb::class_<Forecast>(module, "Forecast")
      .def("reads", [](const Forecast& found) { return array_of(found.reads); })
      .def_ro("peak_bytes", &Forecast::peak_bytes)
      .def_ro("enough_budget", &Forecast::enough_budget);
  module.def("forecast", [](const Order& order, const Packer& packer, const Share& share,
                            int64_t steps, int64_t memory_budget) {
    return interruptibly([&](const Workspace& workspace) {
      return forecast(order, packer, share, steps, memory_budget, workspace);
    });
  });
  module.def("locate", [](const Order& order, Range sequences) {
    return array_of(interruptibly([&](Workspace& /*space*/) { return order.locate(sequences); }));
  });
}

}  // namespace tokenlane::bindings
