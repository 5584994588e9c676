#include "formats/parquet/levels.h"

#include <ranges>

#include "formats/parquet/low_levels.h"

namespace tokenlane {

void read_levels(const Page& page, const Leaf& leaf, int64_t max_rows, PageRows& rows) {
  std::vector<int32_t>& lengths = rows.lengths;
  lengths.clear();
  // First each row's start, which is where the repetition level is 0.
  for_each_low({page.repetition, page.header.values, 1}, [&](int64_t slot, int /*level*/) {
    if (std::ssize(lengths) >= max_rows) throw Malformed("it has more rows than the footer says");
    lengths.push_back(static_cast<int32_t>(slot));
    return true;
  });
  int32_t end = page.header.values;
  for (int32_t& row : std::views::reverse(lengths)) {
    row = end - row;
    end -= row;
  }
  rows.continued = end;
  rows.nulls.clear();
  rows.null_count = 0;

  // An empty or null row takes one level, and has no item.
  int64_t empty_rows = 0;
  size_t row = 0;
  int64_t row_start = rows.continued;
  const auto highest = static_cast<uint32_t>(leaf.max_definition);
  for_each_low({page.definition, page.header.values, highest}, [&](int64_t slot, int level) {
    if (level >= leaf.item_definition) {
      if (rows.nulls.size() < PageRows::kMaxNullsListed) {
        rows.nulls.push_back(static_cast<int32_t>(slot - empty_rows));
      }
      ++rows.null_count;
      return true;
    }
    while (row < lengths.size() && row_start < slot) row_start += lengths[row++];
    if (row == lengths.size() || row_start != slot || lengths[row] != 1) {
      throw Malformed("its levels put an empty list inside a row");
    }
    lengths[row++] = 0;
    ++row_start;
    ++empty_rows;
    return true;
  });
  rows.items = page.header.values - empty_rows;
  rows.documents = std::ssize(lengths) - empty_rows;
}

bool starts_with_row(Bytes repetition) {
  const RleRun first = RleReader(repetition, 1, 1).next();
  return ((first.packed != nullptr ? first.packed[0] : first.value) & 1) == 0;
}

}  // namespace tokenlane
