// bindings/ converts types, drops the GIL and ties lifetimes. No other folder sees Python.
//
// Here is what every binding shares: the GIL, signals, paths and arrays. `_core.pyi` is generated
// from the signatures, so each must name its types: List<nb::str>, and not nb::list.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "catalog/leaf.h"
#include "support/byte_reader.h"
#include "support/parallel.h"

namespace tokenlane::bindings {

namespace nb = nanobind;

template <typename T>
using List = nb::typed<nb::list, T>;
template <typename... Ts>
using Tuple = nb::typed<nb::tuple, Ts...>;
template <typename T>
using Array = nb::ndarray<nb::numpy, T>;
// Is told how many jobs are done.
using Progress = std::optional<nb::typed<nb::callable, nb::object(int64_t)>>;

// A source's BlockStarts, which Python only hands on.
struct Starts {
  std::shared_ptr<const std::vector<int64_t>> of_blocks;
};

// Each of these adds one topic to the module.
void bind_errors(nb::module_& module);
void bind_store(nb::module_& module);
void bind_index(nb::module_& module);
void bind_selection(nb::module_& module);
void bind_blocks(nb::module_& module);
void bind_order(nb::module_& module);
void bind_tapes(nb::module_& module);
void bind_order1(nb::module_& module);
void bind_prefetcher(nb::module_& module);
void bind_forecast(nb::module_& module);
void bind_token_array(nb::module_& module);
void bind_tokens(nb::module_& module);
void bind_items(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_documents(nb::module_& module);
void bind_kernel(nb::module_& module);

// Drops the GIL for its scope. A daemon thread that would take it back while the interpreter shuts
// down is parked instead: Python would unwind it, and that aborts the process.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { take_back(); }

  // Holds the GIL for one call.
  void with_gil(const std::function<void()>& call);

 private:
  void take_back();

  PyThreadState* state_;
};

// Returns `work(watcher)`, run without the GIL. The watcher lets Ctrl-C through, and calls
// `progress`.
template <typename Work>
auto watched(const Progress& progress, const Work& work) {
  WithoutGil released;
  return work([&](int64_t done) {
    released.with_gil([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (progress) (*progress)(done);
    });
  });
}

// Returns `work(workspace)`, run on another thread, so that Ctrl-C gets through a stalled read.
template <typename Work>
auto interruptibly(const Work& work) {
  std::optional<std::invoke_result_t<Work, Workspace&>> result;
  watched({}, [&](const Watcher& watcher) {
    run_parallel(1, 1, watcher, [&](int64_t, Workspace& space) { result.emplace(work(space)); });
  });
  return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): else it threw.
}

// Paths are any bytes, so they cross as os.fsencode() and os.fsdecode() would have them.
std::string path_from(const nb::str& path);
nb::str path_to_str(const std::string& path);
// For messages, in which bytes that are not UTF-8 become escapes.
nb::str text_to_str(const std::string& text);

// As NumPy names it.
std::string dtype_name(const Leaf& leaf);

// A Python object that keeps `owner` alive.
nb::capsule keep_alive(std::shared_ptr<const void> owner);

// A NumPy view of memory that `owner` holds.
template <typename T>
Array<T> numpy_view(T* data, std::initializer_list<size_t> shape,
                    std::shared_ptr<const void> owner) {
  return {data, shape, keep_alive(std::move(owner))};
}

template <typename T>
Array<T> array_of(std::vector<T> values) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return numpy_view(owner->data(), {owner->size()}, owner);
}

// Runs `read(numbers[i])` side by side, since on a remote store each mostly waits.
template <typename Read>
auto read_each(const std::vector<int64_t>& numbers, int threads, const Read& read) {
  std::vector<std::invoke_result_t<Read, int64_t, Workspace&>> results(numbers.size());
  watched({}, [&](const Watcher& watcher) {
    run_parallel(std::ssize(numbers), threads, watcher, [&](int64_t i, Workspace& workspace) {
      results[i] = read(numbers[i], workspace);
    });
  });
  return results;
}

inline Bytes bytes_in(const nb::bytes& bytes) {
  return {static_cast<const uint8_t*>(bytes.data()), bytes.size()};
}

}  // namespace tokenlane::bindings
