#include "items/kernel.h"

#include <dlfcn.h>

#include <utility>

#include "support/errors.h"

namespace tokenlane {
namespace {

template <typename Function>
Function find(void* library, const std::string& name) {
  return reinterpret_cast<Function>(dlsym(library, name.c_str()));
}

}  // namespace

Kernel::Kernel(const std::string& library, const std::string& origin, const std::string& name,
               std::vector<std::byte> parameters)
    : parameters_(std::move(parameters)), description_(text(origin, ": kernel \"", name, '"')) {
  parameters_.reserve(1);  // So that their address is not null.
  // RTLD_NOW, so that a missing symbol is an error here and not the death of a prefetch thread.
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    const char* const reason = dlerror();  // NOLINT(concurrency-mt-unsafe): one for each thread.
    throw ConfigError(text(origin, ": it does not load (", reason,
                           "). Pass a .mojo file, or a shared library built for this machine."));
  }

  function_ = find<decltype(function_)>(handle, name);
  const auto version = find<int32_t (*)()>(handle, name + "_tokenlane_version");
  if (function_ == nullptr || version == nullptr) {
    throw ConfigError(text(origin, ": it exports no kernel named \"", name,
                           "\". Check the name, and define it with TOKENLANE_KERNEL(", name,
                           ") from tokenlane_kernel.h."));
  }
  if (version() != TOKENLANE_KERNEL_VERSION) {
    throw ConfigError(text(description_, " was built for version ", version(),
                           " of the kernel interface, and this tokenlane has version ",
                           TOKENLANE_KERNEL_VERSION,
                           ". Build it again with the header in tokenlane.kernel.get_include()."));
  }
}

void Kernel::apply(const Sequence& sequence) const {
  const tokenlane_sequence argument{.number = sequence.number,
                                    .key = sequence.key,
                                    .length = std::ssize(sequence.tokens),
                                    .tokens = sequence.tokens.data(),
                                    .labels = sequence.labels.data(),
                                    .pieces = std::ssize(sequence.boundaries) - 1,
                                    .boundaries = sequence.boundaries.data(),
                                    .parameter_bytes = std::ssize(parameters_),
                                    .parameters = parameters_.data()};
  if (const int32_t status = function_(&argument); status != 0) {
    throw DataError(text(description_, " returned ", status, " for sequence ", sequence.number,
                         ", not 0. Its source says what that number means."));
  }
}

}  // namespace tokenlane
