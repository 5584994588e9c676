#include <doctest/doctest.h>

#include <algorithm>

#include "order/edges.h"
#include "support/random.h"

namespace tokenlane {

TEST_CASE("blocks and groups are found across pages, also where whole pages are empty") {
  constexpr int64_t kGroupUnits = 9;
  Random random(Key(1));
  auto starts = std::make_shared<BlockStarts>(BlockStarts{0});
  BlockStarts groups{0};
  for (int64_t block = 0; block < (9 * order::Edges::kPageBlocks) + 5; ++block) {
    const bool is_empty = block / order::Edges::kPageBlocks % 3 == 0;
    const int64_t units = is_empty ? 0 : random.below(7);
    const int64_t so_far = starts->back() - groups.back();
    if (units > 0 && so_far + (units / 2) >= kGroupUnits) groups.push_back(starts->back());
    starts->push_back(starts->back() + units);
  }
  groups.push_back(starts->back());

  const order::Edges edges(starts, kGroupUnits);
  REQUIRE(edges.groups() == std::ssize(groups) - 1);
  for (int64_t unit = 0; unit < edges.size(); ++unit) {
    const int64_t block = std::ranges::upper_bound(*starts, unit) - starts->begin() - 1;
    const int64_t group = std::ranges::upper_bound(groups, unit) - groups.begin() - 1;
    CHECK(edges.block_at(unit, edges.blocks()) == block);
    CHECK(edges.block_at(unit, {block - 1, block + 1}) == block);
    CHECK(edges.block(block).end == (*starts)[block + 1]);
    CHECK(edges.group_at(unit) == group);
    CHECK(edges.group(group).begin == groups[group]);
    CHECK(edges.group(group).end == groups[group + 1]);
  }
}

}  // namespace tokenlane
