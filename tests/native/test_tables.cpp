// Tables under the sanitizers: whichever way the pages are found, the rows are the same.
#include <doctest/doctest.h>

#include <algorithm>

#include "kit/arrow_files.h"
#include "kit/loading.h"

namespace tokenlane::kit {
namespace {

// Sorted, with no padding. An odd `block_values` keeps the front of each list.
Rows rows_of(const PaddedColumn& column) {
  Rows rows(column.shape[0]);
  for (size_t i = 0; i < 3 * rows.size(); ++i) {
    if (column.mask->data()[i] != 0) rows[i / 3].push_back(column.values->data<int32_t>()[i]);
  }
  std::ranges::sort(rows);
  return rows;
}

}  // namespace

TEST_CASE("threads that share a table's page maps or kept pages give every row once") {
  const Rows stored = random_rows(400, 8, 70'000);
  Rows expected = stored;
  for (auto& row : expected) row.resize(std::min<size_t>(row.size(), 3));
  std::ranges::sort(expected);

  for (const Layout& layout : {Layout{}, Layout{.version_2 = true}, Layout{.page_index = true}}) {
    Layout small_pages = layout;
    small_pages.rows_a_group = 150;
    small_pages.page_bytes = 60;
    small_pages.columns = 2;
    const auto store = std::make_shared<MemoryStore>(write_with_arrow(stored, small_pages));
    const Index index = index_of(
        *store, std::vector<WantedColumn>{{"input_ids", Role::kTable}, {"labels", Role::kTable}});
    for (const bool keep_chunks : {false, true}) {
      const auto batch = load_table(store, index, 51, keep_chunks, 4);
      for (const PaddedColumn& column : batch->columns) {
        CHECK(rows_of(column) == expected);
      }
    }
  }
}

}  // namespace tokenlane::kit
