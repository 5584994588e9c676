#include "items/kernel.h"

#include <nanobind/stl/string.h>

#include "bindings/common.h"

namespace tokenlane::bindings {
namespace {

void construct(Kernel* kernel, const nb::str& library, const nb::str& origin,
               const std::string& name, const nb::bytes& parameters) {
  const auto* const bytes = static_cast<const std::byte*>(parameters.data());
  new (kernel)
      Kernel(path_from(library), path_from(origin), name, {bytes, bytes + parameters.size()});
}

}  // namespace

void bind_kernel(nb::module_& module) {
  nb::class_<Kernel, Transform>(module, "Kernel").def("__init__", construct);
}

}  // namespace tokenlane::bindings
