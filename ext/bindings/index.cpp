#include <arrow/util/compression.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/common.h"
#include "catalog/by_token.h"
#include "catalog/move.h"
#include "catalog/pinned_store.h"
#include "catalog/sidecar.h"
#include "catalog/survey.h"
#include "catalog/verify.h"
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

template <int32_t kFlag>
bool has_flag(const IndexedFile& file) {
  return !chunks_of(file).empty() && chunks_of(file).front().is(kFlag);
}

auto magics(const Reader& reader) {
  List<nb::bytes> all;
  for (const std::string& magic : reader.format().magics)
    all.append(nb::bytes(magic.data(), magic.size()));
  return all;
}

void construct_listed_file(ListedFile* file, const FileInfo& info, const Reader& reader,
                           const std::vector<std::optional<FileInfo>>& partners, Hints hints) {
  new (file) ListedFile{info, &reader, {}, hints};
  for (const auto& partner : partners) file->partners.push_back(partner.value_or(FileInfo{}));
  file->partners.resize(std::max(partners.size(), reader.format().partners.size()));
}

// A damaged footer can give a column a name that is no text.
auto as_text(const std::vector<std::string>& names) {
  List<nb::str> all;
  for (const std::string& name : names) all.append(text_to_str(name));
  return all;
}

void bind_files(nb::module_& module) {
  nb::class_<Reader>(module, "Reader")
      .def_prop_ro("name", [](const Reader& it) { return it.format().name; })
      .def_prop_ro("suffixes", [](const Reader& it) { return it.format().suffixes; })
      .def_prop_ro("partners", [](const Reader& it) { return it.format().partners; })
      .def_prop_ro("required_partners",
                   [](const Reader& it) { return it.format().required_partners; })
      .def_prop_ro("has_row_groups", [](const Reader& it) { return it.format().has_row_groups; })
      .def_prop_ro("magics", magics);
  module.def(
      "readers", [] { return std::vector(readers().begin(), readers().end()); },
      nb::rv_policy::reference);

  nb::class_<Hints>(module, "Hints")
      .def(nb::init<int32_t, bool, int32_t, int32_t, int32_t>(), "bits"_a = 0,
           "is_unsigned"_a = false, "ends_with"_a = -1, "starts_with"_a = -1, "recorded_eos"_a = -1)
      .def_ro("ends_with", &Hints::ends_with)
      .def_ro("starts_with", &Hints::starts_with);

  nb::class_<ListedFile>(module, "ListedFile")
      .def("__init__", construct_listed_file)
      .def_ro("info", &ListedFile::info)
      .def_ro("hints", &ListedFile::hints)
      .def_prop_ro(
          "reader", [](const ListedFile& it) { return it.reader; }, nb::rv_policy::reference);

  // Its counts, codec and dtype are those of the first column.
  nb::class_<IndexedFile, ListedFile>(module, "IndexedFile")
      .def_prop_ro("tokenizer", [](const IndexedFile& file) { return text_to_str(file.tokenizer); })
      .def_prop_ro("is_one_document", has_flag<Chunk::kOneDocument>)
      .def_prop_ro("is_delimited", has_flag<Chunk::kDelimited>)
      .def_prop_ro("is_uncounted", is_uncounted)
      .def_prop_ro("list_columns", [](const IndexedFile& it) { return as_text(it.list_columns); })
      .def("is_prepared", is_prepared)
      .def_ro("bins", &IndexedFile::bins)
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
      .def_prop_ro("dtype", [](const IndexedFile& it) { return dtype_name(it.columns.at(0).leaf); })
      .def("values_a_token",
           [](const IndexedFile& file, int32_t i) {
             const bool has_lists = file.columns.at(i).leaf.max_repetition > 1;
             return has_lists ? std::optional(values_a_token(file, i)) : std::nullopt;
           })
      .def("keeps_floats",
           [](const IndexedFile& file, size_t i) {
             return file.columns.at(i).leaf.is_float == Leaf::kKeptAsFloat;
           })
      .def("column_type",
           [](const IndexedFile& file, size_t i) { return text_to_str(file.columns.at(i).type); });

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
      .def_ro("file", &Verdict::file, nb::sig("def file(self) -> IndexedFile | None"))
      .def_ro("faults", &Verdict::faults);

  module.def(
      "verify_files",
      [](Store& store, const std::vector<ListedFile>& files, const Demands& demands,
         const Progress& progress) {
        return watched(progress, [&](const Watcher& watcher) {
          return verify_files(store, files, demands, watcher);
        });
      },
      "store"_a, "files"_a, "demands"_a, "progress"_a.none());
  module.def("count_checksummed", [](Store& store, const Index& index) {
    return watched(
        {}, [&](const Watcher& watcher) { return count_checksummed(store, index, watcher); });
  });
}

void bind_sidecars(nb::module_& module) {
  module.def("encode_sidecar", [](const Index& index) {
    const std::vector<uint8_t> bytes = encode_sidecar(index);
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def("decode_sidecar", [](const nb::bytes& bytes, const nb::str& path) {
    return decode_sidecar(bytes_in(bytes), path_from(path));
  });
  module.def("is_sidecar", [](Store& store, const FileInfo& file) {
    return interruptibly([&](const Workspace& it) { return is_sidecar(store, file, it.stop); });
  });
  module.def("load_sidecar", [](Store& store, const FileInfo& file) {
    return interruptibly([&](const Workspace& it) { return load_sidecar(store, file, it.stop); });
  });
}

}  // namespace

void bind_index(nb::module_& module) {
  bind_files(module);
  nb::class_<Index>(module, "Index")
      .def(nb::init<>())
      .def(nb::init<std::vector<std::string>, std::vector<std::shared_ptr<const IndexedFile>>>())
      .def_prop_ro("columns", [](const Index& it) { return as_text(it.columns); })
      .def_ro("files", &Index::files)
      .def_prop_ro("prepared", prepared)
      .def("same_as", [](const Index& a, const Index& b) { return a.files == b.files; });

  nb::class_<PinnedStore, Store>(module, "PinnedStore")
      .def(nb::init<std::shared_ptr<Store>, Index>());

  module.def(
      "build_index",
      [](Store& store, const std::vector<ListedFile>& files,
         const std::vector<WantedColumn>& columns, const Index& known, const Progress& progress) {
        return watched(progress, [&](const Watcher& watcher) {
          return build_index(store, files, columns, known, watcher);
        });
      },
      "store"_a, "files"_a, "columns"_a, "known"_a, "progress"_a.none());
  module.def(
      "prepare_index",
      [](Store& store, const Index& index, const Cut& cut, bool maps, const Progress& progress) {
        return watched(progress, [&](const Watcher& watcher) {
          return prepare_index(store, index, cut, maps, watcher);
        });
      },
      "store"_a, "index"_a, "cut"_a, "seek_tables"_a, "progress"_a.none());
  module.def(
      "move_index",
      [](Store& store, const Index& index, const std::vector<std::pair<nb::str, nb::str>>& pairs,
         const Progress& progress) {
        std::vector<Move> moves;
        moves.reserve(pairs.size());
        for (const auto& [from, to] : pairs) moves.emplace_back(path_from(from), path_from(to));
        return watched(progress, [&](const Watcher& watcher) {
          return move_index(store, index, moves, watcher);
        });
      },
      "store"_a, "index"_a, "moves"_a, "progress"_a.none());
  bind_sidecars(module);
  bind_verification(module);
}

}  // namespace tokenlane::bindings
