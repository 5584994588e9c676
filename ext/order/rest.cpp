#include "order/rest.h"

#include <algorithm>

#include "support/parallel.h"

namespace tokenlane::order {
namespace {

constexpr int64_t kBlocksAtOnce = 1 << 16;
constexpr int kThreads = 4;

// The units before the first row went with the last row of the epoch before.
std::shared_ptr<const BlockStarts> starts_of_rest(const Given& given) {
  const Epoch& epoch = given.epoch();
  const Tape& tape = epoch.tape();
  const int64_t blocks = tape.blocks().end;
  // For each block, the given rows that begin in it, and what the last of them has past its end.
  std::vector<int32_t> rows_given(blocks);
  BlockStarts starts(blocks + 1);
  const auto count = [&](int64_t part, const Workspace& /*workspace*/) {
    const Range some = tape.blocks().within({part * kBlocksAtOnce, (part + 1) * kBlocksAtOnce});
    for (int64_t block = some.begin; block < some.end; ++block) {
      const Range rows = epoch.rows_in(tape.block(block));
      rows_given[block] = static_cast<int32_t>(given.count_in(rows));
      const int64_t past = epoch.units_of(rows.end - 1).end - tape.block(block).end;
      starts[block + 1] = rows.end > 0 && past > 0 && given.has(rows.end - 1) ? past : 0;
    }
  };
  run_parallel(divide_up(blocks, kBlocksAtOnce), kThreads, [](int64_t /*done*/) {}, count);
  int64_t units = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t end = tape.block(block).end;
    units += rows_given[block] * epoch.length();
    starts[block + 1] += end - std::min(end, epoch.units_of(0).begin) - units;
  }
  return std::make_shared<BlockStarts>(std::move(starts));
}

}  // namespace

Given::Given(std::shared_ptr<const Epoch> epoch, int64_t draws)
    : epoch_(std::move(epoch)),
      draws_(draws),
      lanes_(std::make_shared<std::vector<Reached>>(epoch_->lanes().parts())) {}

const Given::Reached& Given::reached(int32_t lane) const {
  Reached& own = (*lanes_)[lane];
  std::call_once(own.once, [&] {
    own.lane = std::make_unique<Lane>(*epoch_, lane);
    own.place = own.lane->place_at(epoch_->lanes().turns_before(lane, draws_));
  });
  return own;
}

bool Given::has(int64_t row) const {
  if (row >= epoch_->rows()) return false;
  const Reached& own = reached(epoch_->lanes().part_at(row));
  return own.lane->is_before(row, own.place);
}

void Given::by_lane(Range rows, const auto& show) const {
  while (!rows.empty()) {
    const Reached& own = reached(epoch_->lanes().part_at(rows.begin));
    const Range some = rows.within(own.lane->rows());
    show(*own.lane, some, own.place);
    rows.begin = some.end;
  }
}

int64_t Given::count_in(Range rows) const {
  int64_t count = 0;
  by_lane(rows, [&](const Lane& lane, Range own, Lane::Place place) {
    count += lane.count_before(own, place);
  });
  return count;
}

std::vector<Range> Given::runs_left(int64_t block) const {
  const Range all = epoch_->tape().block(block);
  const Range rows = epoch_->rows_in(all);
  std::vector<bool> is_given(rows.size() + 2);  // With the row before, and the one after.
  is_given[0] = rows.begin > 0 && has(rows.begin - 1);
  by_lane(rows, [&](const Lane& lane, Range own, Lane::Place place) {
    lane.show_before(own, place, [&](int64_t row) { is_given[row - rows.begin + 1] = true; });
  });

  const Runs earlier(epoch_->tape().runs_of(block));
  std::vector<Range> runs;
  const auto add = [&](Range run, int64_t /*at*/) {
    if (runs.empty() || runs.back().end < run.begin) runs.push_back(run);
    runs.back().end = run.end;
  };
  for (int64_t row = std::max<int64_t>(rows.begin - 1, 0); row <= rows.end; ++row) {
    const Range units = epoch_->units_of(row).within(all);
    if (units.empty() || is_given[row - rows.begin + 1]) continue;
    earlier.find({units.begin - all.begin, units.end - all.begin}, add);
  }
  return runs;
}

Rest::Rest(Given given, int64_t group_units)
    : Tape(starts_of_rest(given), group_units), given_(std::move(given)) {}

}  // namespace tokenlane::order
