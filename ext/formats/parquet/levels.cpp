#include "formats/parquet/levels.h"

#include <algorithm>
#include <ranges>

#include "formats/parquet/low_levels.h"

namespace tokenlane {
namespace {

// Of the lists that begin at those slots, but for the last, which may go on in the next page.
int32_t common_width(std::span<const int32_t> starts, std::span<const int32_t> of_empty_rows) {
  int32_t width = 0;
  for (size_t i = 1; i < starts.size(); ++i) {
    const int32_t own = starts[i] - starts[i - 1];
    if (own == width || std::ranges::binary_search(of_empty_rows, starts[i - 1])) continue;
    if (width > 0) return -1;
    width = own;
  }
  return width;
}

}  // namespace

void read_levels(const Page& page, const Leaf& leaf, int64_t max_rows, PageRows& rows) {
  std::vector<int32_t>& lengths = rows.lengths;
  lengths.clear();
  // First each row's start, which is where the repetition level is 0.
  const uint32_t depth = leaf.max_repetition > 1 ? 2 : 1;
  std::vector<int32_t> inner_starts;
  for_each_low({page.repetition, page.header.values, depth}, [&](int64_t slot, int level) {
    if (depth > 1) inner_starts.push_back(static_cast<int32_t>(slot));
    if (level > 0) return true;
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
  std::vector<int32_t> empty_slots;
  size_t row = 0;
  int64_t row_start = rows.continued;
  const auto highest = static_cast<uint32_t>(leaf.max_definition);
  for_each_low({page.definition, page.header.values, highest}, [&](int64_t slot, int level) {
    if (level >= (depth > 1 ? leaf.outer_definition : leaf.item_definition)) {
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
    if (depth > 1) empty_slots.push_back(static_cast<int32_t>(slot));
    lengths[row++] = 0;
    ++row_start;
    ++empty_rows;
    return true;
  });
  rows.inner_width = common_width(inner_starts, empty_slots);
  rows.items = page.header.values - empty_rows;
  rows.documents = std::ssize(lengths) - empty_rows;
}

bool starts_with_row(Bytes repetition, const Leaf& leaf) {
  const int bits = leaf.max_repetition > 1 ? 2 : 1;
  const RleRun first = RleReader(repetition, bits, 1).next();
  return (first.packed != nullptr ? first.packed[0] : first.value) % (1U << bits) == 0;
}

}  // namespace tokenlane
