#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "bindings/common.h"
#include "order/carried.h"
#include "order/source.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using order::Given;
using order::Source;
using order::Stretch;
using order::Tape;
using SharedTape = std::shared_ptr<const Tape>;
using Sizes = nb::ndarray<const uint32_t, nb::ndim<1>, nb::c_contig>;
using Numbers = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig>;

// Three numbers for each run of those blocks: its block, counted from the first, and its edges.
Array<int64_t> runs_in(int64_t first, int64_t end, const auto& runs_of) {
  std::vector<int64_t> all;
  {
    const WithoutGil released;
    for (int64_t block = first; block < end; ++block) {
      for (const Range run : runs_of(block))
        all.insert(all.end(), {block - first, run.begin, run.end});
    }
  }
  return array_of(std::move(all));
}

std::shared_ptr<const BlockStarts> starts_of(const Sizes& sizes) {
  auto starts = std::make_shared<BlockStarts>(sizes.size() + 1);
  std::inclusive_scan(sizes.data(), sizes.data() + sizes.size(), starts->begin() + 1, std::plus(),
                      int64_t{0});
  return starts;
}

Array<uint32_t> units_by_block(const Tape& tape) {
  std::vector<uint32_t> sizes(tape.blocks().end);
  for (int64_t block = 0; block < tape.blocks().end; ++block) {
    sizes[block] = static_cast<uint32_t>(tape.block(block).size());
  }
  return array_of(std::move(sizes));
}

// `entries` has two numbers for each list: its bytes, and their checksum.
void make_lists(order::KeptLists* self, int64_t start, const Sizes& entries,
                std::shared_ptr<const RunStore> runs, std::shared_ptr<Store> store) {
  new (self) order::KeptLists{{start}, {}, std::move(runs), std::move(store)};
  for (size_t i = 0; i + 1 < entries.size(); i += 2) {
    self->starts.push_back(self->starts.back() + entries(i));
    self->checksums.push_back(entries(i + 1));
  }
}

Array<int64_t> headings_of(const Tape& tape) {
  std::vector<int64_t> all;
  for (const auto& it : tape.headings()) all.insert(all.end(), {it.unit, it.group, it.group_start});
  return array_of(std::move(all));
}

Array<int64_t> lane_edges_of(const Given& given) {
  const order::Spread& lanes = given.epoch().lanes();
  std::vector<int64_t> edges{0};
  for (int32_t lane = 0; lane < lanes.parts(); ++lane) edges.push_back(lanes.range_of(lane).end);
  return array_of(std::move(edges));
}

// `headings` and `stretches` have three numbers for each.
SharedTape carry(int64_t blocks, int64_t group_units, const Numbers& headings,
                 order::KeptLists sizes, const Numbers& stretches, SharedTape earlier,
                 std::optional<Given> given, order::KeptLists written, bool counts_tokens) {
  std::vector<Tape::Heading> pages;
  for (size_t i = 0; i + 2 < headings.size(); i += 3) {
    pages.push_back({headings(i), headings(i + 1), headings(i + 2)});
  }
  std::vector<Stretch> each;
  for (size_t i = 0; i + 2 < stretches.size(); i += 3) {
    each.push_back({stretches(i), static_cast<Stretch::Kind>(stretches(i + 1)), stretches(i + 2)});
  }
  return std::make_shared<order::Carried>(blocks, group_units, std::move(pages), std::move(sizes),
                                          std::move(each),
                                          order::Earlier{std::move(earlier), std::move(given)},
                                          order::WrittenRest{std::move(written), counts_tokens});
}

}  // namespace

void bind_tapes(nb::module_& module) {
  nb::class_<Tape>(module, "Tape")
      .def("__init__", [](Tape* self, const Starts& starts,
                          int64_t group_units) { new (self) Tape(starts.of_blocks, group_units); })
      .def("__init__",
           [](Tape* self, int64_t size, int64_t group_units) {
             new (self) Tape(std::make_shared<BlockStarts>(BlockStarts{0, size}), group_units);
           })
      .def("__init__", [](Tape* self, const Sizes& sizes,
                          int64_t group_units) { new (self) Tape(starts_of(sizes), group_units); })
      .def("sizes", units_by_block)
      .def("headings", headings_of)
      .def_prop_ro("groups", [](const Tape& it) { return it.groups(); })
      .def_prop_ro("size", [](const Tape& it) { return it.size(); })
      .def("runs_in",
           [](const Tape& tape, int64_t first, int64_t end) {
             return runs_in(first, end, [&](int64_t block) { return tape.runs_of(block); });
           })
      .def("fragments_in", [](const Tape& tape, int64_t first, int64_t end) {
        return runs_in(first, end, [&](int64_t block) { return tape.fragments_of(block).tokens; });
      });
  nb::class_<Given>(module, "Given")
      .def("lane_edges", lane_edges_of)
      .def("runs_in", [](const Given& it, int64_t first, int64_t end) {
        return runs_in(first, end, [&](int64_t block) { return it.runs_left(block); });
      });

  nb::enum_<Stretch::Kind>(module, "Stretch", nb::is_arithmetic())
      .value("NEW", Stretch::Kind::kNew)
      .value("EARLIER", Stretch::Kind::kEarlier)
      .value("WRITTEN", Stretch::Kind::kWritten);
  nb::class_<order::KeptLists>(module, "KeptLists").def("__init__", make_lists);
  module.attr("PAGE_BLOCKS") = Tape::kPageBlocks;
  module.def("group_units_for", order::group_units_for);
  module.def("carry", carry, "blocks"_a, "group_units"_a, "headings"_a, "sizes"_a, "stretches"_a,
             "earlier"_a.none(), "given"_a.none(), "written"_a, "counts_tokens"_a);

  nb::class_<order::SourceSettings>(module, "SourceSettings")
      .def(nb::init<SharedTape, std::string, uint64_t, bool, int32_t, int32_t, SharedTape>(),
           "tape"_a, "name"_a, "seed"_a, "shuffle"_a, "lanes"_a, "visits"_a, "carried"_a.none());
  nb::class_<Source>(module, "SourceOrder")
      .def(nb::init<order::SourceSettings, const std::vector<std::pair<int64_t, int64_t>>&>(),
           nb::call_guard<WithoutGil>())
      .def("tape_at", &Source::tape_at)
      .def("given_at", &Source::given_at, "position"_a, "lane_edges"_a = std::vector<int64_t>(),
           nb::call_guard<WithoutGil>())
      .def("rest_at", &Source::rest_at, nb::call_guard<WithoutGil>());
}

}  // namespace tokenlane::bindings
