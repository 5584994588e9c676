#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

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

SharedTape carry(const Tape& whole, std::vector<Stretch> stretches, SharedTape earlier,
                 const nb::bytes& entries, std::shared_ptr<const RunStore> runs,
                 std::shared_ptr<Store> store, bool counts_tokens, int32_t visits) {
  order::WrittenRest written{std::vector<order::Written>(entries.size() / sizeof(order::Written)),
                             std::move(runs), std::move(store), counts_tokens};
  std::copy_n(bytes_in(entries).data(), written.entries.size() * sizeof(order::Written),
              reinterpret_cast<uint8_t*>(written.entries.data()));
  const WithoutGil released;
  return std::make_shared<order::Carried>(whole, std::move(stretches), std::move(earlier),
                                          std::move(written), visits);
}

}  // namespace

void bind_tapes(nb::module_& module) {
  nb::class_<Tape>(module, "Tape")
      .def("__init__", [](Tape* self, const Starts& starts,
                          int64_t group_units) { new (self) Tape(starts.of_blocks, group_units); })
      .def("__init__",
           [](Tape* self, int64_t size) {
             new (self) Tape(std::make_shared<BlockStarts>(BlockStarts{0, size}), size);
           })
      .def_prop_ro("groups", &Tape::groups)
      .def_prop_ro("size", &Tape::size)
      .def("runs_in",
           [](const Tape& tape, int64_t first, int64_t end) {
             return runs_in(first, end, [&](int64_t block) { return tape.runs_of(block); });
           })
      .def("fragments_in", [](const Tape& tape, int64_t first, int64_t end) {
        return runs_in(first, end, [&](int64_t block) { return tape.fragments_of(block).tokens; });
      });
  nb::class_<Given>(module, "Given")
      .def("runs_in", [](const Given& it, int64_t first, int64_t end) {
        return runs_in(first, end, [&](int64_t block) { return it.runs_left(block); });
      });

  nb::enum_<Stretch::Kind>(module, "StretchKind")
      .value("GONE", Stretch::Kind::kGone)
      .value("NEW", Stretch::Kind::kNew)
      .value("EARLIER", Stretch::Kind::kEarlier)
      .value("WRITTEN", Stretch::Kind::kWritten);
  nb::class_<Stretch>(module, "Stretch").def(nb::init<int64_t, Stretch::Kind, int64_t>());
  module.def("carry", carry, "whole"_a, "stretches"_a, "earlier"_a.none(), "entries"_a,
             "runs"_a.none(), "store"_a, "counts_tokens"_a, "visits"_a);

  nb::class_<order::SourceSettings>(module, "SourceSettings")
      .def(nb::init<SharedTape, std::string, uint64_t, bool, int32_t, int32_t, SharedTape,
                    int64_t>(),
           "tape"_a, "name"_a, "seed"_a, "shuffle"_a, "lanes"_a, "visits"_a,
           "carried"_a.none() = nb::none(), "carried_end"_a = 0);
  nb::class_<Source>(module, "SourceOrder")
      .def(nb::init<order::SourceSettings, const order::Mixture&, int32_t>(),
           nb::call_guard<WithoutGil>())
      .def("cuttings_before",
           [](const Source& source, int64_t position) {
             std::vector<std::pair<int64_t, int64_t>> all;
             for (const Source::Cutting& it : source.cuttings()) {
               if (it.position < position) all.emplace_back(it.position, it.length);
             }
             return all;
           })
      .def("tape_at", &Source::tape_at)
      .def("given_at", &Source::given_at, nb::call_guard<WithoutGil>())
      .def("rest_at", &Source::rest_at, nb::call_guard<WithoutGil>());
}

}  // namespace tokenlane::bindings
