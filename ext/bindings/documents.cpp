#include "tokens/documents.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"

namespace tokenlane::bindings {
namespace {

auto read_blocks(const Blocks& all, const std::vector<int64_t>& blocks, int threads) {
  const auto read = [&](int64_t block, Workspace& workspace) {
    return read_documents(all, block, workspace);
  };
  List<Tuple<nb::ndarray<nb::numpy>, Array<int32_t>>> found;
  for (DocumentBlock& block : read_each(blocks, threads, read)) {
    const bool narrow = block.wide.empty();
    found.append(nb::make_tuple(narrow ? nb::cast(array_of(std::move(block.narrow)))
                                       : nb::cast(array_of(std::move(block.wide))),
                                array_of(std::move(block.offsets))));
  }
  return found;
}

auto read_lengths(const Blocks& all, const std::vector<int64_t>& blocks, int threads) {
  const auto read = [&](int64_t block, Workspace& workspace) {
    return read_document_lengths(all, block, workspace);
  };
  List<Array<int64_t>> found;
  for (auto& lengths : read_each(blocks, threads, read)) found.append(array_of(std::move(lengths)));
  return found;
}

}  // namespace

void bind_documents(nb::module_& module) {
  module.def("block_starts", [](const Blocks& all) {
    const auto& starts = all.starts();
    return numpy_view(starts->data(), {starts->size()}, starts);
  });
  module.def("span_blocks", [](const Blocks& all) { return array_of(first_blocks_of_spans(all)); });
  module.def("read_documents", read_blocks);
  module.def("read_document_lengths", read_lengths);
}

}  // namespace tokenlane::bindings
