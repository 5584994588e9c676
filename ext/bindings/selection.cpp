#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>

#include "bindings/common.h"
#include "catalog/selection/choose.h"
#include "catalog/selection/view.h"
#include "catalog/survey.h"
#include "tokens/prepare.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

using File = std::shared_ptr<const IndexedFile>;
using EncodedChoice = std::pair<nb::bytes, nb::bytes>;  // Its sections and its runs.
using Numbers = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig>;

// One for each of the file's rows.
std::span<const int64_t> by_row(const Numbers& numbers, const IndexedFile& file) {
  if (std::cmp_not_equal(numbers.size(), file.rows)) throw misplaced_rows({&file});
  return {numbers.data(), numbers.size()};
}

EncodedChoice as_bytes(const Choice& choice) {
  return {nb::bytes(choice.sections.data(), choice.sections.size() * sizeof(Section)),
          nb::bytes(choice.runs.data(), choice.runs.size())};
}

// The lengths of each file's rows. The row groups are read side by side.
auto read_all_row_lengths(Store& store, const std::vector<File>& files) {
  std::vector<std::vector<int64_t>> lengths(files.size());
  std::vector<std::pair<ChunkRef, std::span<int64_t>>> chunks;
  for (size_t i = 0; i < files.size(); ++i) {
    lengths[i].resize(files[i]->rows);
    std::span<int64_t> rest = lengths[i];
    for (ChunkRef chunk{files[i].get()}; !rest.empty(); ++chunk.row_group) {
      const size_t rows = chunk.column().chunks.at(chunk.row_group).rows;
      if (rows > rest.size()) throw misplaced_rows(chunk);
      if (chunk.chunk().tokens > 0) chunks.emplace_back(chunk, rest.first(rows));
      rest = rest.subspan(rows);
    }
  }
  const auto read = [&](int64_t i, Workspace& workspace) {
    const ChunkRef& chunk = chunks[i].first;
    std::span<int64_t> rest = chunks[i].second;
    chunk.reader().scan_lengths(store, chunk, workspace, [&](std::span<const int64_t> some) {
      if (some.size() > rest.size()) throw misplaced_rows(chunk);
      std::ranges::copy(some, rest.begin());
      rest = rest.subspan(some.size());
    });
  };
  watched({}, [&](const Watcher& watcher) {
    run_parallel(std::ssize(chunks), threads_for(store), watcher, read);
  });
  List<Array<int64_t>> all;
  for (auto& of_file : lengths) all.append(array_of(std::move(of_file)));
  return all;
}

EncodedChoice choose_by_row(const IndexedFile& file, const Numbers& lengths, const Numbers& kept,
                            const std::optional<Numbers>& padding) {
  return as_bytes(choose_rows(file, by_row(lengths, file), by_row(kept, file),
                              padding ? by_row(*padding, file) : std::span<const int64_t>()));
}

auto choose_by_range(Store& store, const std::vector<File>& files,
                     const std::vector<std::vector<Range>>& documents) {
  std::vector<int64_t> numbers(files.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto choose = [&](int64_t i, Workspace& workspace) {
    return choose_documents(store, *files[i], documents.at(i), workspace);
  };
  List<EncodedChoice> all;
  for (const Choice& it : read_each(numbers, threads_for(store), choose)) all.append(as_bytes(it));
  return all;
}

void construct_run_store(RunStore* runs, const FileInfo& file, int64_t offset,
                         const nb::bytes& held) {
  const Bytes bytes = bytes_in(held);
  new (runs) RunStore(file, offset, {bytes.begin(), bytes.end()});
}

nb::bytes read_runs(const RunStore& runs, Store& store, Range range) try {
  const std::vector<uint8_t> bytes =
      interruptibly([&](const Workspace& space) { return runs.read(store, range, space.stop); });
  return nb::bytes(bytes.data(), bytes.size());
} catch (const Malformed& cause) {
  throw SelectionLost(text(runs.path(), ": ", cause.what(), ". Start the job again."));
}

File view(const File& stored, const nb::bytes& sections, std::shared_ptr<const RunStore> runs,
          int64_t first_byte, std::string tag) {
  ChosenFile chosen{std::vector<Section>(sections.size() / sizeof(Section)), std::move(runs),
                    first_byte, std::move(tag)};
  std::copy_n(bytes_in(sections).data(), chosen.sections.size() * sizeof(Section),
              reinterpret_cast<uint8_t*>(chosen.sections.data()));
  return view_of(stored, std::move(chosen));
}

File with_bins(const IndexedFile& file, std::map<std::string, std::vector<int64_t>> bins) {
  auto more = std::make_shared<IndexedFile>(file);
  more->bins.merge(bins);
  return more;
}

}  // namespace

void bind_selection(nb::module_& module) {
  module.def("read_row_lengths", read_all_row_lengths);
  module.def("choose_rows", choose_by_row, "file"_a, "lengths"_a, "kept"_a, "padding"_a.none());
  module.def("choose_documents", choose_by_range);
  nb::class_<RunStore>(module, "RunStore")
      .def("__init__", construct_run_store)
      .def("read", read_runs);
  module.def("view_of", view);
  module.def("count_bins", [](const File& file, const Numbers& lengths, const Cut& cut) {
    return count_bins(file, by_row(lengths, *file), cut);
  });
  module.def("with_bins", with_bins);
}

}  // namespace tokenlane::bindings
