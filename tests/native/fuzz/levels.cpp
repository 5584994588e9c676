// Levels read as runs, against levels written out one by one.
#include "formats/parquet/levels.h"

#include "fuzz/target.h"
#include "kit/pages.h"

namespace tokenlane::kit {
namespace {

// The hybrid encoding, bit by bit.
std::vector<uint32_t> expand(Bytes bytes, unsigned width, size_t count) {
  ByteReader reader(bytes);
  std::vector<uint32_t> levels;
  while (levels.size() < count) {
    const uint64_t header = reader.varint();
    const size_t left = count - levels.size();
    const size_t length = std::min<uint64_t>(header / 2, left);
    if (header % 2 == 0) {
      levels.insert(levels.end(), length, reader.byte());
      continue;
    }
    const size_t used = std::min(8 * length, left);
    const Bytes packed = reader.take(((used * width) + 7) / 8);
    for (size_t bit = 0; bit < used * width; ++bit) {
      if (bit % width == 0) levels.push_back(0);
      levels.back() |= ((packed[bit / 8] >> (bit % 8)) & 1U) << (bit % width);
    }
  }
  return levels;
}

std::optional<PageRows> by_model(const Page& page, const Leaf& leaf, int64_t max_rows) try {
  const auto highest = static_cast<uint32_t>(leaf.max_definition);
  const auto repetition = expand(page.repetition, 1, page.header.values);
  const auto definition = expand(page.definition, std::bit_width(highest), page.header.values);
  PageRows rows;
  for (size_t i = 0; i < repetition.size(); ++i) {
    if (repetition[i] > 1 || definition[i] > highest) return std::nullopt;
    if (repetition[i] == 0) rows.lengths.push_back(0);
    if (std::cmp_less(definition[i], leaf.item_definition)) {
      const bool goes_on = i + 1 < repetition.size() && repetition[i + 1] != 0;
      if (repetition[i] != 0 || goes_on) return std::nullopt;
      continue;
    }
    if (definition[i] < highest) rows.nulls.push_back(static_cast<int32_t>(rows.items));
    ++(rows.lengths.empty() ? rows.continued : rows.lengths.back());
    ++rows.items;
    rows.documents += repetition[i] == 0 ? 1 : 0;
  }
  if (std::ssize(rows.lengths) > max_rows) return std::nullopt;
  return rows;
} catch (const Malformed&) {
  return std::nullopt;
}

void check(ByteReader input) try {
  const auto given = take<LevelsInput>(input);
  const Buffer repetition = padded(input.take(given.repetition_bytes));
  const Buffer definition = padded(input.rest());
  const auto item = static_cast<int16_t>(std::clamp<int>(given.item_definition, 1, 40));
  const Leaf leaf{.max_repetition = 1,
                  .max_definition = static_cast<int16_t>(item + (given.optional_items & 1)),
                  .item_definition = item};
  const Page page{{.values = given.values % 4096}, repetition.bytes(), definition.bytes()};

  const std::optional<PageRows> expected = by_model(page, leaf, given.max_rows);
  PageRows rows;
  try {
    read_levels(page, leaf, given.max_rows, rows);
  } catch (const Malformed&) {
    promise(!expected, "sound levels are read");
    return;
  }
  promise(expected && rows.continued == expected->continued && rows.items == expected->items &&
              rows.lengths == expected->lengths && rows.documents == expected->documents &&
              rows.nulls == expected->nulls && rows.null_count == std::ssize(rows.nulls),
          "the rows are the model's");
  promise(
      page.header.values == 0 || starts_with_row(page.repetition, leaf) == (rows.continued == 0),
      "the first level tells whether a row goes on");
} catch (const EndOfBytes&) {
  return;
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check(tokenlane::ByteReader({data, size}));
  return 0;
}
