#include <arrow/util/compression.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/common.h"
#include "catalog/sidecar.h"
#include "catalog/verify.h"
#include "store/storage.h"
#include "tokens/prepare.h"

namespace tokenlane::bindings {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

// The chunks of the first column.
std::span<const Chunk> chunks_of(const IndexedFile& file) {
  return file.columns.empty() ? std::span<const Chunk>() : file.columns.front().chunks;
}

template <auto kCount>
int64_t total(const IndexedFile& file) {
  int64_t sum = 0;
  for (const Chunk& chunk : chunks_of(file)) sum += chunk.*kCount;
  return sum;
}

int64_t largest_row_group(const IndexedFile& file) {
  const auto chunks = chunks_of(file);
  return chunks.empty() ? 0 : std::ranges::max(chunks, {}, &Chunk::tokens).tokens;
}

std::string codec(const IndexedFile& file) {
  const auto chunks = chunks_of(file);
  if (chunks.empty()) return "";
  return arrow::util::Codec::GetCodecAsString(
      static_cast<arrow::Compression::type>(std::ranges::max(chunks, {}, &Chunk::tokens).codec));
}

// How many seek tables and counts of bins it holds.
size_t prepared(const Index& index) {
  size_t count = 0;
  for (const auto& file : index.files) {
    count += file->bins.size();
    for (const Column& column : file->columns) count += column.seek_tables.size();
  }
  return count;
}

void bind_files(nb::module_& module) {
  nb::class_<IndexedFile>(module, "IndexedFile")
      .def_ro("info", &IndexedFile::info)
      .def_ro("is_data", &IndexedFile::is_data)
      .def_ro("content_hash", &IndexedFile::content_hash)
      .def_ro("rows", &IndexedFile::rows)
      .def_ro("recorded_eos", &IndexedFile::recorded_eos)
      .def_prop_ro("writer", [](const IndexedFile& file) { return text_to_str(file.writer); })
      .def_prop_ro("row_groups", [](const IndexedFile& file) { return chunks_of(file).size(); })
      .def_prop_ro("tokens", total<&Chunk::tokens>)
      .def_prop_ro("documents", total<&Chunk::documents>)
      .def_prop_ro("stored_bytes", total<&Chunk::stored_bytes>)
      .def_prop_ro("largest_row_group", largest_row_group)
      .def_prop_ro("codec", codec)
      .def("column_type",
           [](const IndexedFile& file, size_t i) { return text_to_str(file.columns.at(i).type); });

  nb::class_<ListedFile>(module, "ListedFile")
      .def(nb::init<FileInfo, bool>())
      .def_ro("info", &ListedFile::info);

  nb::enum_<Role>(module, "Role")
      .value("TOKENS", Role::kTokens)
      .value("ALIGNED", Role::kAligned)
      .value("TABLE", Role::kTable);
  nb::class_<WantedColumn>(module, "WantedColumn").def(nb::init<std::string, Role>());
}

void bind_verification(nb::module_& module) {
  nb::class_<Fault>(module, "Fault")
      .def_prop_ro("message", [](const Fault& fault) { return text_to_str(fault.message); })
      .def_ro("row_group", &Fault::row_group)
      .def_ro("row", &Fault::row)
      .def_ro("position", &Fault::position);
  nb::class_<Demands>(module, "Demands")
      .def(nb::init<std::vector<WantedColumn>, int64_t, int64_t>());
  nb::class_<Verdict>(module, "Verdict")
      .def_ro("file", &Verdict::file)
      .def_ro("faults", &Verdict::faults);

  module.def(
      "verify_files",
      [](Storage& storage, const std::vector<ListedFile>& files, const Demands& demands,
         nb::handle progress) {
        return watched(progress, [&](const Watcher& watcher) {
          return verify_files(storage, files, demands, watcher);
        });
      },
      "storage"_a, "files"_a, "demands"_a, "progress"_a.none());
}

void bind_sidecars(nb::module_& module) {
  module.def("save_sidecar", [](const Index& index, const nb::str& path) {
    const std::string bytes = path_from(path);
    const WithoutGil released;
    save_sidecar(index, bytes);
  });
  module.def("is_sidecar", [](Storage& storage, const FileInfo& file) {
    return interruptibly([&](const Workspace& it) { return is_sidecar(storage, file, it.stop); });
  });
  module.def("load_sidecar", [](Storage& storage, const FileInfo& file) {
    return interruptibly([&](const Workspace& it) { return load_sidecar(storage, file, it.stop); });
  });
}

}  // namespace

void bind_index(nb::module_& module) {
  bind_files(module);
  nb::class_<Index>(module, "Index")
      .def(nb::init<>())
      .def_ro("columns", &Index::columns)
      .def_ro("files", &Index::files)
      .def_prop_ro("prepared", prepared)
      .def("same_as", [](const Index& a, const Index& b) { return a.files == b.files; });

  module.def(
      "build_index",
      [](Storage& storage, const std::vector<ListedFile>& files,
         const std::vector<WantedColumn>& columns, const Index& known, nb::handle progress) {
        return watched(progress, [&](const Watcher& watcher) {
          return build_index(storage, files, columns, known, watcher);
        });
      },
      "storage"_a, "files"_a, "columns"_a, "known"_a, "progress"_a.none());
  module.def(
      "prepare_index",
      [](Storage& storage, const Index& index, const Cut& cut, bool maps, nb::handle progress) {
        return watched(progress, [&](const Watcher& watcher) {
          return prepare_index(storage, index, cut, maps, watcher);
        });
      },
      "storage"_a, "index"_a, "cut"_a, "seek_tables"_a, "progress"_a.none());
  bind_sidecars(module);
  bind_verification(module);
}

}  // namespace tokenlane::bindings
