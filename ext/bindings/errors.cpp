#include "support/errors.h"

#include <new>
#include <system_error>

#include "bindings/common.h"

namespace tokenlane::bindings {
namespace {

// The classes are Python's own, so that code without the extension can use them.
void raise(const char* name, const std::string& message) {
  const nb::object type = nb::module_::import_("tokenlane.errors").attr(name);
  PyErr_SetObject(type.ptr(), text_to_str(message).ptr());
}

void raise_unexpected(const std::exception& error) {
  raise("InternalError", text("tokenlane failed unexpectedly: ", error.what(),
                              ". This is a bug; please report it, with the traceback."));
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
} catch (const std::bad_alloc&) {
  raise("OutOfMemoryError",
        "the process is out of memory. Lower memory_budget or the batch size, or raise the limit "
        "(`ulimit -v`, or the job's).");
} catch (const std::system_error& error) {
  // With this code, std::thread says that it cannot start.
  if (error.code() != std::errc::resource_unavailable_try_again) {
    raise_unexpected(error);
    return;
  }
  raise("ResourceError",
        "the process cannot start another thread. Lower threads (and requests_in_flight), "
        "or raise the limit on threads (`ulimit -u`, a container's pids.max) or on memory "
        "(`ulimit -v`).");
} catch (const std::exception& error) {
  raise_unexpected(error);
}

}  // namespace

void bind_errors(nb::module_& /*module*/) { nb::register_exception_translator(translate); }

}  // namespace tokenlane::bindings
