// Parquet files as Arrow writes and reads them, with none of this project's code.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kit/memory_store.h"

namespace tokenlane::kit {

using Rows = std::vector<std::vector<int64_t>>;

// Written as a null item.
inline constexpr int64_t kNull = INT64_MIN;

struct Layout {
  int64_t rows_a_group = 1 << 20;
  int64_t page_bytes = 1 << 20;
  bool int64 = false;
  bool dictionary = true;
  bool version_2 = false;
  bool snappy = false;
  bool page_index = false;
  int columns = 1;  // "input_ids", then copies named "labels".
};

// Some rows are empty. Ids are under `vocabulary`.
Rows random_rows(int64_t count, int64_t longest, int64_t vocabulary);

FileBytes write_with_arrow(const Rows& rows, const Layout& layout);

// The rows of the first column, or nothing if Arrow refuses the file.
std::optional<Rows> read_with_arrow(const FileBytes& file);

}  // namespace tokenlane::kit
