#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "table/keyed_packer.h"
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

// NOLINTNEXTLINE(misc-no-recursion): lists lie at most two deep.
nb::list list_of(const std::vector<Text>& texts) {
  nb::list list;
  for (const Text& it : texts) {
    if (const auto* items = std::get_if<std::vector<Text>>(&it.value)) {
      list.append(list_of(*items));
    } else if (const auto* string = std::get_if<std::string>(&it.value)) {
      list.append(*string);
    } else {
      list.append(nb::none());
    }
  }
  return list;
}

// Each column's values and its mask, and then the mask of the rows.
auto arrays_of(const TableBatch& batch) {
  List<nb::any> arrays;
  for (const PaddedColumn& column : batch.columns) {
    if (column.values) {
      arrays.append(view_of(column.values, column.shape, dtype_of(column.leaf)));
    } else {
      arrays.append(list_of(column.texts));
    }
    arrays.append(view_of(column.mask, column.shape, nb::dtype<bool>()));
  }
  arrays.append(view_of(batch.row_mask, {static_cast<size_t>(batch.rows)}, nb::dtype<bool>()));
  return arrays;
}

// Empty unless all rows are filler.
auto masks_if_real(const TableBatch& batch) {
  List<nb::ndarray<nb::numpy>> masks;
  for (const PaddedColumn& it : batch.columns) {
    if (it.mask_if_real) masks.append(view_of(it.mask_if_real, it.shape, nb::dtype<bool>()));
  }
  return masks;
}

// `kind` is NumPy's letter for the dtype.
void make_conversion(Conversion* self, std::string dtype, char kind, int bytes, int64_t times,
                     int64_t over) {
  const Leaf to{.is_unsigned = static_cast<uint8_t>(kind == 'u'),
                .bits = static_cast<uint8_t>(kind == 'b' ? 1 : 8 * bytes),
                .is_float = static_cast<uint8_t>(kind == 'f')};
  new (self) Conversion{to, std::move(dtype), times, over};
}

// Each column's dtype, its levels of lists, and its type for people.
auto column_types(const Table& table) {
  List<Tuple<nb::str, int64_t, nb::str>> types;
  for (const Column& column : table.columns()) {
    types.append(nb::make_tuple(is_text(column.leaf) ? "str" : dtype_name(column.leaf),
                                column.leaf.max_repetition, text_to_str(column.type)));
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
  nb::class_<Conversion>(module, "Conversion").def("__init__", make_conversion);
  nb::class_<Shape>(module, "Shape")
      .def(nb::init<std::vector<int32_t>, bool, uint64_t, bool, std::optional<Conversion>>(),
           "lengths"_a, "keep_last"_a, "padding"_a, "to_longest"_a, "conversion"_a.none());
  nb::class_<TablePacker, Packer>(module, "TablePacker")
      .def(nb::init<std::shared_ptr<const Table>, std::vector<Shape>, bool,
                    TablePacker::EpochEnds>(),
           "table"_a, "shapes"_a, "keep_chunks"_a, "epoch_ends"_a);
  nb::class_<KeyedPacker::Source>(module, "KeyedSource")
      .def(nb::init<std::shared_ptr<const Blocks>, std::shared_ptr<const Table>>());
  nb::class_<KeyedPacker, Packer>(module, "KeyedPacker")
      .def(nb::init<std::shared_ptr<const Packer>, std::vector<KeyedPacker::Source>,
                    std::vector<Shape>>());
  nb::class_<TableBatch, Batch>(module, "TableBatch")
      .def_ro("step", &TableBatch::step)
      .def_ro("real_rows", &TableBatch::real_rows)
      .def_prop_ro(
          "keys",
          [](const TableBatch& it) { return std::static_pointer_cast<TokenBatch>(it.keys); },
          nb::sig("def keys(self) -> TokenBatch"))
      .def("arrays", arrays_of)
      .def("masks_if_real", masks_if_real);
}

}  // namespace tokenlane::bindings
