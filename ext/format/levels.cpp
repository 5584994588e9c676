#include "format/levels.h"

#include <bit>
#include <ranges>

#include "format/runs.h"

namespace tokenlane {
namespace {

// Appends the places where the repetition level is 0, which is where rows begin.
void find_row_starts(const Page& page, int64_t max_rows, std::vector<int32_t>& starts) {
  const auto add = [&](int64_t place) {
    if (std::ssize(starts) >= max_rows) throw Malformed("it has more rows than the footer says");
    starts.push_back(static_cast<int32_t>(place));
  };
  RunReader runs(page.repetition, 1, page.header.values);
  int64_t place = 0;
  for (Run run = runs.next(); run.count > 0; place += run.count, run = runs.next()) {
    if (run.packed == nullptr) {
      if (run.value > 1) throw Malformed("a repetition level is out of range");
      for (int64_t i = 0; run.value == 0 && i < run.count; ++i) add(place + i);
      continue;
    }
    for (int64_t first = 0; first < run.count; first += 64) {
      uint64_t zeros = ~load_unaligned<uint64_t>(run.packed + (first / 8));
      if (run.count - first < 64) zeros &= (uint64_t{1} << (run.count - first)) - 1;
      for (; zeros != 0; zeros &= zeros - 1) add(place + first + std::countr_zero(zeros));
    }
  }
}

// Calls `on_gap(place, level)` for each definition level under the highest.
template <typename OnGap>
void find_gaps(const Page& page, uint32_t highest, const OnGap& on_gap) {
  const int width = static_cast<int>(std::bit_width(highest));
  RunReader runs(page.definition, width, page.header.values);
  int64_t place = 0;
  for (Run run = runs.next(); run.count > 0; place += run.count, run = runs.next()) {
    if (run.packed == nullptr && run.value == highest) continue;
    for (int64_t i = 0; i < run.count; ++i) {
      const uint32_t level = run.packed != nullptr ? unpack_one(run.packed, width, i) : run.value;
      if (level > highest) throw Malformed("a definition level is out of range");
      if (level < highest) on_gap(place + i, static_cast<int>(level));
    }
  }
}

}  // namespace

void read_levels(const Page& page, const Leaf& leaf, int64_t max_rows, PageRows& rows) {
  std::vector<int32_t>& lengths = rows.lengths;
  lengths.clear();
  find_row_starts(page, max_rows, lengths);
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
  find_gaps(page, leaf.max_definition, [&](int64_t place, int level) {
    if (level >= leaf.item_definition) {
      if (rows.nulls.size() < PageRows::kMaxNullsListed) {
        rows.nulls.push_back(static_cast<int32_t>(place - empty_rows));
      }
      ++rows.null_count;
      return;
    }
    while (row < lengths.size() && row_start < place) row_start += lengths[row++];
    if (row == lengths.size() || row_start != place || lengths[row] != 1) {
      throw Malformed("its levels put an empty list inside a row");
    }
    lengths[row++] = 0;
    ++row_start;
    ++empty_rows;
  });
  rows.items = page.header.values - empty_rows;
  rows.documents = std::ssize(lengths) - empty_rows;
}

bool starts_with_row(Bytes repetition) {
  const Run first = RunReader(repetition, 1, 1).next();
  return ((first.packed != nullptr ? first.packed[0] : first.value) & 1) == 0;
}

}  // namespace tokenlane
