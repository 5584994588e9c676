#include "prefetch/prefetcher.h"

#include <nanobind/stl/shared_ptr.h>

#include "bindings/common.h"
#include "prefetch/budget.h"

namespace tokenlane::bindings {
namespace {

// Before the batch is taken, since a warning may be set to raise.
void give_warnings(Meter& meter) {
  while (const auto notice = meter.take_notice()) {
    nb::module_::import_("tokenlane._support.warn").attr("warn")(text_to_str(*notice));
  }
}

std::shared_ptr<Batch> next_batch(Prefetcher& prefetcher) {
  for (;;) {
    give_warnings(prefetcher.meter());
    if (auto batch = prefetcher.pop()) return batch;
    {  // Short waits, so that Ctrl-C gets through a stalled read.
      const WithoutGil released;
      std::ignore = prefetcher.wait(std::chrono::milliseconds(50));
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

template <Activity kActivity>
double seconds(const Meter& meter) {
  return meter.seconds(kActivity);
}

template <auto kCount>
int64_t counted(const Meter& meter) {
  return meter.*kCount;
}

}  // namespace

void bind_prefetcher(nb::module_& module) {
  nb::class_<Meter>(module, "Meter")
      .def(nb::init<>())
      .def("mute", &Meter::mute)
      .def_prop_ro("read_seconds", seconds<Activity::kRead>)
      .def_prop_ro("decompress_seconds", seconds<Activity::kDecompress>)
      .def_prop_ro("decode_seconds", seconds<Activity::kDecode>)
      .def_prop_ro("pack_seconds", seconds<Activity::kPack>)
      .def_prop_ro("wait_seconds", seconds<Activity::kWait>)
      .def_prop_ro("padding_tokens", counted<&Meter::padding_tokens>)
      .def_prop_ro("split_documents", counted<&Meter::split_documents>)
      .def_prop_ro("truncated_documents", counted<&Meter::truncated_documents>)
      .def_prop_ro("truncated_tokens", counted<&Meter::truncated_tokens>)
      .def_prop_ro("repeating_rows", counted<&Meter::repeating_rows>)
      .def_prop_ro("repeating_tokens", counted<&Meter::repeating_tokens>);

  const nb::class_<Batch> batch(module, "Batch");
  nb::class_<Packer>(module, "Packer")
      .def("least_budget", [](const Packer& packer, int64_t rows, int64_t length) {
        return Budget::least(packer.batch_bytes(rows, length), rows);
      });

  nb::class_<Resources>(module, "Resources").def(nb::init<int, int64_t>());
  nb::class_<Prefetcher>(module, "Prefetcher", nb::is_weak_referenceable())
      .def(nb::init<std::shared_ptr<const Order>, std::shared_ptr<const Packer>, const Share&,
                    Resources, std::shared_ptr<Meter>>())
      // The batch's class is the packer's choice.
      .def("next", next_batch, nb::sig("def next(self) -> typing.Any"))
      .def("steer", &Prefetcher::steer, nb::call_guard<WithoutGil>())
      .def("close", &Prefetcher::close, nb::call_guard<WithoutGil>())
      .def_prop_ro("resident_bytes", &Prefetcher::resident_bytes);
}

}  // namespace tokenlane::bindings
