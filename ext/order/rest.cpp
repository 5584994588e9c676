#include "order/rest.h"

#include <algorithm>

namespace tokenlane::order {
namespace {

// The units before the first row went with the last row of the epoch before.
std::shared_ptr<const BlockStarts> starts_of_rest(const Given& given) {
  const Epoch& epoch = given.epoch();
  const Tape& tape = epoch.tape();
  BlockStarts starts{0};
  int64_t rows_given = 0;
  for (int64_t block = 0; block < tape.blocks().end; ++block) {
    const int64_t end = tape.block(block).end;
    const Range rows = epoch.rows_in(tape.block(block));
    rows_given += given.count_in(rows);
    int64_t units = std::min(end, epoch.units_of(0).begin) + (rows_given * epoch.length());
    if (rows.end > 0 && given.has(rows.end - 1)) {
      units -= std::max<int64_t>(epoch.units_of(rows.end - 1).end - end, 0);
    }
    starts.push_back(end - units);
  }
  return std::make_shared<BlockStarts>(std::move(starts));
}

}  // namespace

Given::Given(std::shared_ptr<const Epoch> epoch, int64_t draws) : epoch_(std::move(epoch)) {
  for (int32_t number = 0; number < epoch_->lanes().parts(); ++number) {
    Lane& lane = lanes_.emplace_back(*epoch_, number);
    places_.push_back(lane.place_at(epoch_->lanes().turns_before(number, draws)));
  }
}

bool Given::has(int64_t row) const {
  if (row >= epoch_->rows()) return false;
  const int32_t lane = epoch_->lanes().part_at(row);
  return lanes_[lane].place_of(row) < places_[lane];
}

int64_t Given::count_in(Range rows) const {
  int64_t count = 0;
  while (!rows.empty()) {
    const int32_t lane = epoch_->lanes().part_at(rows.begin);
    const Range own = rows.within(lanes_[lane].rows());
    count += lanes_[lane].count_before(own, places_[lane]);
    rows.begin = own.end;
  }
  return count;
}

Rest::Rest(Given given, int64_t group_units)
    : Tape(starts_of_rest(given), group_units), given_(std::move(given)) {}

std::vector<Range> Rest::runs_of(int64_t number) const {
  const Epoch& epoch = given_.epoch();
  const Range block = epoch.tape().block(number);
  const Runs earlier(epoch.tape().runs_of(number));
  std::vector<Range> runs;
  const auto add = [&](Range run, int64_t /*at*/) {
    if (runs.empty() || runs.back().end < run.begin) runs.push_back(run);
    runs.back().end = run.end;
  };
  const Range rows = epoch.rows_in(block);
  for (int64_t row = std::max<int64_t>(rows.begin - 1, 0); row <= rows.end; ++row) {
    const Range units = epoch.units_of(row).within(block);
    if (units.empty() || given_.has(row)) continue;
    earlier.find({units.begin - block.begin, units.end - block.begin}, add);
  }
  return runs;
}

}  // namespace tokenlane::order
