#include "bindings/token_array.h"

#include <arrow/array/array_nested.h>
#include <arrow/array/array_primitive.h>
#include <arrow/c/abi.h>
#include <arrow/c/bridge.h>
#include <arrow/type.h>

#include "bindings/common.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

nb::handle token_array_class;  // The module holds it.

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

// A TokenArray's `__arrow_c_array__`. It is set on the array and not on the class, since slices and
// other views have the class too.
struct ArrowExport {
  std::shared_ptr<const TokenBatch> batch;
};

// A fixed-size list for each row. The protocol lets a producer ignore the schema that is asked for.
nb::tuple to_arrow(const ArrowExport& tokens, nb::handle /*requested_schema*/) {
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

// Makes the results of arithmetic plain arrays and scalars.
nb::object unwrap(nb::handle /*self*/, nb::handle result, const nb::args& /*context*/) {
  return nb::module_::import_("numpy").attr("asarray")(result)[nb::tuple()];
}

}  // namespace

TokenArray::TokenArray(const std::shared_ptr<const TokenBatch>& batch)
    : nb::object(
          nb::cast(numpy_view(batch->tokens.data<int32_t>(),
                              {static_cast<size_t>(batch->rows), static_cast<size_t>(batch->width)},
                              batch))
              .attr("view")(token_array_class)) {
  attr("__arrow_c_array__") = ArrowExport{batch};
}

void bind_token_array(nb::module_& module) {
  nb::class_<ArrowExport>(module, "ArrowExport")
      .def("__call__", to_arrow, "requested_schema"_a = nb::none());

  nb::dict members;
  members["__module__"] = module.attr("__name__");
  members["__array_wrap__"] = nb::cpp_function(unwrap, nb::is_method());
  const nb::tuple bases = nb::make_tuple(nb::module_::import_("numpy").attr("ndarray"));
  const nb::object made = nb::builtins()["type"]("TokenArray", bases, members);
  module.attr("TokenArray") = token_array_class = made;
}

}  // namespace tokenlane::bindings
