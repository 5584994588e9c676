#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "store/bridge/bridge.h"
#include "store/s3/s3_driver.h"
#include "store/storage.h"

namespace tokenlane::bindings {
namespace {

std::optional<Entry> find(Storage& storage, const nb::str& path) {
  const std::string bytes = path_from(path);
  return interruptibly([&](const Workspace& space) { return storage.find(bytes, space.stop); });
}

std::vector<Entry> list(Storage& storage, const nb::str& folder, bool deep) {
  const std::string bytes = path_from(folder);
  return interruptibly(
      [&](const Workspace& space) { return storage.list(bytes, deep, space.stop); });
}

nb::bytes read(Store& storage, const FileInfo& file, int64_t offset, size_t count) {
  std::vector<uint8_t> bytes(count);
  interruptibly([&](const Workspace& space) {
    storage.read(file, offset, bytes, space.stop);
    return true;
  });
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace

void bind_store(nb::module_& module) {
  nb::class_<FileInfo>(module, "FileInfo")
      .def("__init__",
           [](FileInfo* file, const nb::str& path) { new (file) FileInfo{path_from(path)}; })
      .def_prop_ro("path", [](const FileInfo& file) { return path_to_str(file.path); })
      .def_ro("size", &FileInfo::size)
      .def_ro("version", &FileInfo::version);

  nb::class_<Entry>(module, "Entry")
      .def_ro("info", &Entry::info)
      .def_prop_ro("is_folder", [](const Entry& it) { return it.kind == Entry::Kind::kFolder; })
      .def_prop_ro("is_broken_link",
                   [](const Entry& it) { return it.kind == Entry::Kind::kBrokenLink; });

  nb::class_<Store>(module, "Store").def("read", read);
  nb::class_<Storage, Store> storage(module, "Storage");
  storage.def(nb::init<>())
      .def("__init__", [](Storage* made, const Storage& it) { new (made) Storage(it.traffic()); })
      .def("open_bridge",
           [](Storage& it, const std::string& scheme, int control, const StorageOptions& options) {
             it.add(scheme, open_bridge(control, options, *it.traffic()), options);
           })
      .def("find", find)
      .def("list", list)
      .def_prop_ro("bytes_read", [](const Storage& it) { return it.traffic()->bytes_read.load(); })
      .def_prop_ro("requests", [](const Storage& it) { return it.traffic()->requests.load(); })
      .def_prop_ro("retries", [](const Storage& it) { return it.traffic()->retries.load(); });

#ifdef TOKENLANE_S3
  storage.def("open_s3", [](Storage& it, const StorageOptions& options) {
    it.add("s3", open_s3(options, *it.traffic()), options);
  });
  module.def("shut_down_s3", shut_down_s3, nb::call_guard<WithoutGil>());
#endif
  module.attr("HAS_S3") = nb::hasattr(storage, "open_s3");
}

}  // namespace tokenlane::bindings
