#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "bindings/common.h"
#include "items/finisher.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

using Arrays = nb::typed<nb::dict, nb::str, nb::ndarray<nb::numpy>>;

nb::dlpack::dtype element_dtype(ElementType type) {
  if (type == ElementType::kBool) return nb::dtype<bool>();
  if (type == ElementType::kFloat32) return nb::dtype<float>();
  return type == ElementType::kInt64 ? nb::dtype<int64_t>() : nb::dtype<int32_t>();
}

// Each array goes through `wrap`, as NumPy's.
void add_arrays(const Item& item, const ItemLayout& layout, const auto& wrap, nb::handle into) {
  for (size_t i = 0; i < layout.fields.size(); ++i) {
    const auto& [memory, shape, offset] = item.arrays.at(i);
    if (!memory) continue;
    into[layout.fields[i].key.c_str()] = wrap(
        nb::ndarray<nb::numpy>(memory->data() + offset, shape.size(), shape.data(),
                               keep_alive(memory), nullptr, element_dtype(layout.fields[i].type)));
  }
}

// Makes items of a batch, as dicts of one `kind` whose arrays have gone through `wrap`.
struct ItemMaker {
  ItemLayout layout;
  std::vector<nb::str> longest;  // The keys that get `max_seqlen`.
  nb::typed<nb::dict, nb::str, bool> constants;

  [[nodiscard]] List<nb::any> make(const FinishedBatch& batch, nb::handle kind,
                                   nb::handle wrap) const {
    int64_t targets = 0;
    for (const Item& item : batch.items) targets += item.targets;
    List<nb::any> items;
    for (const Item& item : batch.items) {
      const nb::object made = kind();
      add_arrays(item, layout, wrap, made);
      for (const nb::str& key : longest) made[key] = item.max_seqlen;
      for (const auto [key, value] : constants) made[key] = value;
      made.attr("real_rows") = item.real_rows;
      made.attr("step_targets") = targets;
      items.append(made);
    }
    return items;
  }
};

// Of a batch that has no items.
Arrays whole_arrays(const FinishedBatch& batch, std::vector<Field> fields) {
  std::vector<int32_t> rows(batch.rows);
  std::iota(rows.begin(), rows.end(), 0);
  const ItemLayout layout{.fields = std::move(fields)};
  const auto pool = std::make_shared<BufferPool>(0);
  Arrays arrays;
  add_arrays(write_item(batch, rows, layout, *pool, nullptr), layout, std::identity(), arrays);
  return arrays;
}

std::optional<Array<int32_t>> labels_of(const FinishedBatch& batch) {
  if (batch.labels.size() == 0) return std::nullopt;
  return numpy_view(batch.labels.data<int32_t>(),
                    {static_cast<size_t>(batch.rows), static_cast<size_t>(batch.width)},
                    batch.shared_from_this());
}

void bind_fields(nb::module_& module) {
  nb::enum_<ElementType>(module, "ElementType")
      .value("bool", ElementType::kBool)
      .value("int32", ElementType::kInt32)
      .value("int64", ElementType::kInt64)
      .value("float32", ElementType::kFloat32);
  nb::enum_<Content>(module, "Content")
      .value("TOKENS", Content::kTokens)
      .value("LABELS", Content::kLabels)
      .value("LABELS_OR_ZERO", Content::kLabelsOrZero)
      .value("LOSS_MASK", Content::kLossMask)
      .value("POSITIONS", Content::kPositions)
      .value("INTERVAL_NUMBERS", Content::kIntervalNumbers)
      .value("MASK", Content::kMask)
      .value("MASK_IF_PADDED", Content::kMaskIfPadded)
      .value("COLUMN", Content::kColumn)
      .value("NEXT_IN_COLUMN", Content::kNextInColumn)
      .value("EDGES", Content::kEdges)
      .value("REAL_EDGES", Content::kRealEdges)
      .value("ROW_EDGES", Content::kRowEdges)
      .value("REAL_ROW_EDGES", Content::kRealRowEdges)
      .value("ORIGINS", Content::kOrigins)
      .value("LENGTHS", Content::kLengths)
      .value("LONGEST", Content::kLongest)
      .value("SEQUENCES", Content::kSequences)
      .value("SOURCES", Content::kSources);
  nb::enum_<FirstLabel>(module, "FirstLabel")
      .value("KEPT", FirstLabel::kKept)
      .value("DROPPED_AFTER_GAP", FirstLabel::kDroppedAfterGap)
      .value("DROPPED_IF_OWN_ID", FirstLabel::kDroppedIfOwnId)
      .value("DROPPED", FirstLabel::kDropped);
  nb::class_<Field>(module, "Field")
      .def(nb::init<std::string, Content, ElementType, int32_t, int32_t>());
  nb::class_<FixedRoom>(module, "FixedRoom")
      .def(nb::init<int64_t, int64_t>(), "each_row"_a, "spare"_a);
  nb::class_<ItemLayout>(module, "ItemLayout")
      .def(nb::init<std::vector<Field>, bool, int64_t, bool, FirstLabel, std::optional<int32_t>,
                    std::optional<FixedRoom>, int64_t>(),
           "fields"_a, "flattens"_a, "lookahead"_a, "shifts"_a, "first_label"_a,
           "labels_column"_a.none(), "fixed"_a.none(), "micro_batch_size"_a);
}

void bind_rules(nb::module_& module) {
  using Id = std::optional<int32_t>;
  using Columns = std::vector<int32_t>;
  const nb::class_<Transform> transform(module, "Transform");
  nb::class_<IntervalRules>(module, "IntervalRules")
      .def(nb::init<Id, Id, int32_t>(), "mask"_a.none(), "eod"_a.none(), "piece_multiple"_a);
  nb::class_<StoredTargets>(module, "StoredTargets")
      .def(nb::init<Columns, Columns, bool, Id, Id>(), "shifted"_a, "with_labels"_a,
           "mostly_shifted"_a, "ignored_id"_a.none(), "added_eos"_a.none());
  nb::class_<TargetRules>(module, "TargetRules")
      .def(nb::init<Id, Columns, std::vector<StoredTargets>, std::shared_ptr<const Transform>, bool,
                    bool, uint64_t, bool, std::vector<std::pair<int32_t, int32_t>>>(),
           "labels"_a.none(), "masks"_a, "sources"_a, "transform"_a.none(), "kernel_sees_targets"_a,
           "needs_own_ids"_a, "seed"_a, "masks_repeats"_a, "blanks"_a);
}

}  // namespace

void bind_items(nb::module_& module) {
  bind_fields(module);
  bind_rules(module);
  nb::class_<FinishedBatch, TokenBatch>(module, "FinishedBatch")
      .def_prop_ro("labels", labels_of, nb::rv_policy::reference)
      .def("arrays", whole_arrays);
  nb::class_<ItemMaker>(module, "ItemMaker")
      .def(nb::init<ItemLayout, std::vector<nb::str>, nb::typed<nb::dict, nb::str, bool>>())
      .def_ro("layout", &ItemMaker::layout)
      .def("make", &ItemMaker::make);
  nb::class_<Finisher, Packer>(module, "Finisher")
      .def(nb::init<std::shared_ptr<const TokenPacker>, IntervalRules, TargetRules,
                    std::optional<ItemLayout>>(),
           "packer"_a, "intervals"_a, "targets"_a, "layout"_a.none());
}

}  // namespace tokenlane::bindings
