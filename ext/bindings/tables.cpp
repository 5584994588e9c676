#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "table/table_packer.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

nb::dlpack::dtype dtype_of(const Leaf& leaf) {
  using Code = nb::dlpack::dtype_code;
  if (leaf.bits == 1) return nb::dtype<bool>();
  const Code integer = leaf.is_unsigned != 0 ? Code::UInt : Code::Int;
  return {static_cast<uint8_t>(leaf.is_float != 0 ? Code::Float : integer), leaf.bits, 1};
}

nb::ndarray<nb::numpy> view_of(const std::shared_ptr<Buffer>& buffer,
                               const std::vector<size_t>& shape, nb::dlpack::dtype dtype) {
  return {buffer->data(), shape.size(), shape.data(), keep_alive(buffer), nullptr, dtype};
}

// Each column's values, then its mask.
auto arrays_of(const TableBatch& batch) {
  List<nb::ndarray<nb::numpy>> arrays;
  for (const PaddedColumn& column : batch.columns) {
    arrays.append(view_of(column.values, column.shape, dtype_of(column.leaf)));
    arrays.append(view_of(column.mask, column.shape, nb::dtype<bool>()));
  }
  return arrays;
}

// Each column's dtype, its levels of lists, and its type for people.
auto column_types(const Table& table) {
  List<Tuple<nb::str, int64_t, nb::str>> types;
  for (const Column& column : table.columns()) {
    types.append(nb::make_tuple(dtype_name(column.leaf), column.leaf.max_repetition,
                                text_to_str(column.type)));
  }
  return types;
}

}  // namespace

void bind_tables(nb::module_& module) {
  nb::class_<Table>(module, "Table")
      .def(nb::init<std::shared_ptr<Store>, Index, int64_t>())
      .def_prop_ro("rows", [](const Table& table) { return table.starts()->back(); })
      .def_prop_ro("blocks", [](const Table& table) { return table.starts()->size() - 1; })
      .def_prop_ro("decompressed_bytes", &Table::decompressed_bytes)
      .def_prop_ro("column_types", column_types)
      .def_prop_ro("values", &Table::values)
      .def_prop_ro("starts", [](const Table& table) { return Starts{table.starts()}; });
  nb::class_<Shape>(module, "Shape")
      .def(nb::init<std::vector<int32_t>, bool, uint64_t, bool>(), "lengths"_a, "keep_last"_a,
           "padding"_a, "to_longest"_a);
  nb::class_<TablePacker, Packer>(module, "TablePacker")
      .def(nb::init<std::shared_ptr<const Table>, std::vector<Shape>, bool>(), "table"_a,
           "shapes"_a, "keep_chunks"_a);
  nb::class_<TableBatch, Batch>(module, "TableBatch")
      .def_ro("step", &TableBatch::step)
      .def("arrays", arrays_of)
      .def("rows_before", [](const TableBatch& batch, int64_t sequence) {
        return std::ranges::lower_bound(batch.sequences, sequence) - batch.sequences.begin();
      });
}

}  // namespace tokenlane::bindings
