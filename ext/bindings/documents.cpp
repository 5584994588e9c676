#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "table/document_reader.h"

namespace tokenlane::bindings {
namespace {

template <typename T>
auto array_of(std::vector<T> values) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return numpy_view(owner->data(), {owner->size()}, owner);
}

// Runs `read(numbers[i])` side by side, since on a remote store each mostly waits.
template <typename Read>
auto read_each(const std::vector<int64_t>& numbers, int threads, const Read& read) {
  std::vector<std::invoke_result_t<Read, int64_t, Workspace&>> results(numbers.size());
  watched(nb::none(), [&](const Watcher& watcher) {
    run_parallel(std::ssize(numbers), threads, watcher, [&](int64_t i, Workspace& workspace) {
      results[i] = read(numbers[i], workspace);
    });
  });
  return results;
}

nb::list read_blocks(const Source& source, const std::vector<int64_t>& blocks, int threads) {
  const auto read = [&](int64_t block, Workspace& workspace) {
    return read_documents(source, block, workspace);
  };
  nb::list all;
  for (DocumentBlock& block : read_each(blocks, threads, read)) {
    const bool narrow = block.wide.empty();
    all.append(nb::make_tuple(narrow ? nb::cast(array_of(std::move(block.narrow)))
                                     : nb::cast(array_of(std::move(block.wide))),
                              array_of(std::move(block.offsets))));
  }
  return all;
}

nb::list read_lengths(const Source& source, const std::vector<int64_t>& blocks, int threads) {
  const auto read = [&](int64_t block, Workspace& workspace) {
    return read_document_lengths(source, block, workspace);
  };
  nb::list all;
  for (auto& lengths : read_each(blocks, threads, read)) all.append(array_of(std::move(lengths)));
  return all;
}

}  // namespace

void bind_documents(nb::module_& module) {
  module.def("block_starts", [](const Source& source) {
    const auto& starts = source.starts();
    return numpy_view(starts->data(), {starts->size()}, starts);
  });
  module.def("row_group_blocks",
             [](const Source& source) { return array_of(first_blocks_of_row_groups(source)); });
  module.def("read_documents", read_blocks);
  module.def("read_document_lengths", read_lengths);
}

}  // namespace tokenlane::bindings
