#include "support/errors.h"

#include "bindings/common.h"

namespace tokenlane::bindings {
namespace {

// The classes are Python's own, so that code without the extension can use them.
void raise(const char* name, const std::string& message) {
  const nb::object type = nb::module_::import_("tokenlane.errors").attr(name);
  PyErr_SetObject(type.ptr(), text_to_str(message).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const ConfigError& error) {
  raise("ConfigError", error.what());
} catch (const DataError& error) {
  raise("DataError", error.what());
} catch (const StorageError& error) {
  raise("StorageError", error.what());
} catch (const Malformed& error) {
  raise("DataError", error.what());
} catch (const Cancelled&) {
  raise("TokenlaneError", "the loader was closed or moved while this call waited for a batch.");
}

}  // namespace

void bind_errors(nb::module_& /*module*/) { nb::register_exception_translator(translate); }

}  // namespace tokenlane::bindings
