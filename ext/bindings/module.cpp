#include "bindings/common.h"
#include "simd/loops.h"

NB_MODULE(_core, module) {
  using namespace tokenlane::bindings;  // NOLINT(google-build-using-namespace)
  // A batch that a program still holds at exit is no leak worth a page of output.
  nb::set_leak_warnings(false);
  module.attr("SIMD_TARGET") = tokenlane::best_loops().name;
  bind_errors(module);
  bind_store(module);
  bind_index(module);
  bind_blocks(module);
  bind_order(module);
  bind_order1(module);
  bind_selection(module);
  bind_prefetcher(module);
  bind_forecast(module);
  bind_token_array(module);
  bind_tokens(module);
  bind_items(module);
  bind_tables(module);
  bind_documents(module);
  bind_kernel(module);
}
