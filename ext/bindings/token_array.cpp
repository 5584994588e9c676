#include "bindings/token_array.h"

#include <arrow/array/array_nested.h>
#include <arrow/array/array_primitive.h>
#include <arrow/c/abi.h>
#include <arrow/c/bridge.h>
#include <arrow/type.h>

#include <array>

#include "bindings/common.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

// nanobind's own array object speaks DLPack, both versions, and the buffer protocol.
nb::object view_of(const TokenArray& tokens) {
  const TokenBatch& batch = *tokens.batch;
  return nb::cast(nb::ndarray<nb::array_api, int32_t, nb::c_contig>(
      batch.tokens.data<int32_t>(),
      {static_cast<size_t>(batch.rows), static_cast<size_t>(batch.width)},
      keep_alive(tokens.batch)));
}

nb::object to_dlpack(const TokenArray& tokens, const nb::kwargs& options) {
  nb::object view = view_of(tokens);
  if (options.contains("copy") && nb::bool_(nb::object(options["copy"]))) {
    view = nb::module_::import_("numpy").attr("from_dlpack")(view);  // It knows how to copy.
  }
  return view.attr("__dlpack__")(**options);
}

int get_buffer(PyObject* self, Py_buffer* buffer, int flags) noexcept try {
  return PyObject_GetBuffer(view_of(*nb::inst_ptr<TokenArray>(self)).ptr(), buffer, flags);
} catch (...) {
  PyErr_NoMemory();
  return -1;
}

class BatchBuffer final : public arrow::Buffer {
 public:
  explicit BatchBuffer(std::shared_ptr<const TokenBatch> batch)
      : arrow::Buffer(batch->tokens.data(), batch->tokens.size()), batch_(std::move(batch)) {}

 private:
  std::shared_ptr<const TokenBatch> batch_;
};

// Releases the struct with the capsule, unless a consumer has moved it out.
template <typename Struct>
nb::capsule arrow_capsule(Struct* made, const char* name) {
  return {made, name, [](void* pointer) noexcept {
            const std::unique_ptr<Struct> owned(static_cast<Struct*>(pointer));
            if (owned->release != nullptr) owned->release(owned.get());
          }};
}

// A fixed-size list for each row. The protocol lets a producer ignore the schema that is asked for.
nb::tuple to_arrow(const TokenArray& tokens, nb::handle /*requested_schema*/) {
  const TokenBatch& batch = *tokens.batch;
  const arrow::FixedSizeListArray rows(
      arrow::fixed_size_list(arrow::int32(), static_cast<int32_t>(batch.width)), batch.rows,
      std::make_shared<arrow::Int32Array>(batch.rows * batch.width,
                                          std::make_shared<BatchBuffer>(tokens.batch)));
  const nb::capsule schema = arrow_capsule(new ArrowSchema{}, "arrow_schema");
  const nb::capsule array = arrow_capsule(new ArrowArray{}, "arrow_array");
  const arrow::Status status = arrow::ExportArray(rows, static_cast<ArrowArray*>(array.data()),
                                                  static_cast<ArrowSchema*>(schema.data()));
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return nb::make_tuple(schema, array);
}

}  // namespace

void bind_token_array(nb::module_& module) {
  static std::array<PyType_Slot, 2> slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}}};
  nb::class_<TokenArray>(module, "TokenArray", nb::type_slots(slots.data()))
      .def_prop_ro(
          "shape",
          [](const TokenArray& it) { return nb::make_tuple(it.batch->rows, it.batch->width); })
      .def("__len__", [](const TokenArray& it) { return it.batch->rows; })
      .def("__dlpack__", to_dlpack)
      .def("__dlpack_device__",
           [](const TokenArray&) { return nb::make_tuple(nb::device::cpu::value, 0); })
      .def("__arrow_c_array__", to_arrow, "requested_schema"_a = nb::none())
      .def("__repr__", [](const TokenArray& it) {
        return nb::str("<TokenArray int32 ({}, {})>").format(it.batch->rows, it.batch->width);
      });
}

}  // namespace tokenlane::bindings
