#include "bindings/common.h"

#include <unistd.h>

#include "support/errors.h"

namespace tokenlane::bindings {
namespace {

nb::str checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(made);
}

}  // namespace

void WithoutGil::with_gil(const std::function<void()>& call) {
  take_back();
  try {
    call();
  } catch (...) {
    state_ = PyEval_SaveThread();
    throw;
  }
  state_ = PyEval_SaveThread();
}

void WithoutGil::take_back() {
  // A destructor runs during the unwind, and unlike a handler it is allowed while another exception
  // is being handled.
  struct ParkUnlessBack {
    bool back = false;
    ~ParkUnlessBack() {
      while (!back) ::pause();
    }
  } guard;
  PyEval_RestoreThread(state_);
  guard.back = true;
}

std::string path_from(const nb::str& path) {
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(path.ptr()));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

nb::str path_to_str(const std::string& path) {
  return checked(PyUnicode_DecodeFSDefaultAndSize(path.data(), std::ssize(path)));
}

nb::str text_to_str(const std::string& text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

std::string dtype_name(const Leaf& leaf) {
  if (leaf.bits == 1) return "bool";
  const char* integer = leaf.is_unsigned != 0 ? "uint" : "int";
  return text(leaf.is_float != 0 ? "float" : integer, int{leaf.bits});
}

nb::capsule keep_alive(std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  return {new Owner(std::move(owner)),
          [](void* held) noexcept { delete static_cast<Owner*>(held); }};
}

}  // namespace tokenlane::bindings
