// One rank's way through order 2.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

#include "order/drawer.h"
#include "order/heads.h"
#include "order/recent_rows.h"
#include "order/tape_portion.h"
#include "order/window.h"

namespace tokenlane::order {
namespace {

constexpr int64_t kBudgetOverHeads = 32;

struct OpenEpoch {
  std::shared_ptr<const Epoch> epoch;
  std::vector<std::unique_ptr<Window>> windows;  // By lane.
  std::unique_ptr<Heads> heads;
};

class VisitPlanner final : public Planner {
 public:
  VisitPlanner(const Order& order, const Job& job)
      : Planner(job),
        order_(&order),
        drawer_(order),
        last_positions_(last_positions()),
        open_(order.sources().size()) {}

 private:
  [[nodiscard]] std::vector<int64_t> last_positions() const {
    const Share& share = job().share;
    const int64_t last = std::max(share.steps.end - 1, share.steps.begin);
    return order_->mixture().positions(share.sequences_of(last).end);
  }

  void follow(const tokenlane::Order& order) override {
    order_ = &dynamic_cast<const Order&>(order);
    drawer_.follow(*order_);
    last_positions_ = last_positions();
    recent_.forget_before(step());
    recent_.put_aside();
    stage_ = nullptr;
    turns_ = {};
  }

  void deal(BatchPlan& plan) override {
    const Share& share = job().share;
    const Range sequences = share.sequences_of(plan.step);
    loose_.clear();
    if (share.world_size > 1) follow_other_ranks();
    follow_stage(sequences.begin);
    turns_ = drawer_.turns_of(sequences);
    draws_.assign(open_.size(), 0);
    for (const Turn& turn : turns_) {
      if (turn.source != Draw::kFiller) ++draws_[turn.source];
    }
    plan.length = order_->length_of(sequences.begin);

    mine_.resize(sequences.size());
    std::iota(mine_.begin(), mine_.end(), 0);
    if (share.world_size > 1) {
      const auto by_home = [&](int64_t i) { return std::pair(turns_[i].home, i); };
      const int64_t rows = sequences.size() / share.world_size;
      std::ranges::nth_element(mine_, mine_.begin() + (share.rank * rows), {}, by_home);
      mine_.erase(mine_.begin(), mine_.begin() + (share.rank * rows));
      std::ranges::nth_element(mine_, mine_.begin() + rows, {}, by_home);
      mine_.resize(rows);
      std::ranges::sort(mine_);
    }
    plan.rows.reserve(mine_.size());
    for (const int64_t i : mine_) plan.rows.push_back({sequences.begin + i, turns_[i].source});
  }

  // They may have finished a window or an epoch in the last step.
  void follow_other_ranks() {
    for (const Turn& turn : turns_) {
      if (turn.source != Draw::kFiller) recent_.take(row_of(turn));
      if (turn.lane == Turn::kNoLane || !open_[turn.source].epoch) continue;
      OpenEpoch& open = open_[turn.source];
      if (open.epoch->positions().begin < (*turn.epoch)->positions().begin) {
        close(open);
      } else if (open.epoch == *turn.epoch && open.windows[turn.lane]) {
        pass(*open.windows[turn.lane], turn);
      }
    }
  }

  // A source with no weight holds nothing.
  void follow_stage(int64_t sequence) {
    const Stage& stage = order_->mixture().stage_of(sequence);
    if (std::exchange(stage_, &stage) == &stage) return;
    expected_bytes_ = 0;
    for (int32_t source = 0; source < std::ssize(open_); ++source) {
      if (stage.weights[order_->in_mixture()[source]] == 0) {
        close(open_[source]);
        recent_.drop(source);
      } else {
        expected_bytes_ += visits_bytes(source) / job().share.world_size;
      }
    }
  }

  bool plan_row(int32_t row, bool urgent) override {
    const Turn& turn = turns_[mine_[row]];
    const Epoch& epoch = **turn.epoch;
    recent_.forget_before(wanted());
    for (RecentRows::Part& part : recent_.take(row_of(turn))) {
      add_to_row(turn, std::move(part.lot), part.line);
    }
    if (units_done() >= epoch.length() + lookahead(turn)) return true;
    Window* window = turn.lane == Turn::kNoLane ? nullptr : &window_at(turn);
    Range units =
        epoch.units_of(window != nullptr ? window->lane().row_at(turn.number) : epoch.rows());
    const int64_t size = epoch.tape().size();
    units.end =
        std::min(units.end + lookahead(turn), std::max(turn.limit - epoch.positions().begin, size));
    while (units_done() < units.size()) {
      const Range left{units.begin + units_done(), units.end};
      const bool is_added = window != nullptr && left.begin < size
                                ? add_from(*window, turn, left, urgent)
                                : add_loose(turn, left, urgent);
      if (!is_added) return false;
    }
    if (window != nullptr) pass(*window, turn);
    return true;
  }

  [[nodiscard]] int64_t lookahead(const Turn& turn) const {
    return job().packer.lookahead_of(turn.source);
  }

  static RecentRows::Row row_of(const Turn& turn) {
    return {turn.source, (*turn.epoch)->positions().begin, turn.lane, turn.number};
  }

  void add_to_row(const Turn& turn, std::shared_ptr<Resident> lot, Range line) {
    if (open_.size() > 1) recent_.add({step(), row_of(turn), lot, line});
    add_span(std::move(lot), line);
  }

  Window& window_at(const Turn& turn) {
    OpenEpoch& open = open_[turn.source];
    if (open.epoch != *turn.epoch) {
      close(open);
      open.epoch = *turn.epoch;
      open.windows.resize(open.epoch->lanes().parts());
      open.heads = std::make_unique<Heads>(open.epoch->tape().blocks().size(), head_bytes_);
    }
    std::unique_ptr<Window>& window = open.windows[turn.lane];
    if (!window) window = std::make_unique<Window>(*open.epoch, turn.lane, lookahead(turn));
    if (!window->turns().holds(turn.number)) open_window(*window, turn, Spread::kNever);
    window->move_to(turn.number);
    return *window;
  }

  // From this turn on, for up to `most` turns. If the visits do not fit, each gets the same share.
  void open_window(Window& window, const Turn& turn, int64_t most) {
    const Epoch& epoch = **turn.epoch;
    const Visit& visit = window.lane().visit_at(turn.number);
    const int64_t slots = divide_up(visit.rows.size(), epoch.shuffle().visits);
    const int64_t block =
        epoch.tape().block_at(epoch.units_of(visit.rows.begin).begin, epoch.tape().blocks());
    const int64_t bytes = bytes_of(turn.source, block, slots * epoch.length());
    open_bytes_ += bytes - std::exchange(window.visit_bytes, bytes);

    const int64_t all_bytes = std::max(open_bytes_, expected_bytes_);
    const auto needed = static_cast<int64_t>(Holding::kShareHeld * static_cast<double>(all_bytes));
    const int64_t held = job().budget.held_bytes();
    if (needed > held) {
      // With a share f of each visit, or less where less is left, lanes hold f(2 - f) of the most.
      const double share =
          1 - std::sqrt(1 - (static_cast<double>(held) / static_cast<double>(needed)));
      most = std::min(most, static_cast<int64_t>(share * static_cast<double>(slots)));
    }
    const int64_t draws = epoch.draws_before(last_positions_[order_->in_mixture()[turn.source]]);
    const int64_t end = std::min(visit.turns().end, epoch.lanes().turns_before(turn.lane, draws));
    const int64_t turns = std::min(std::max(most, least_turns(turn)), end - turn.number);
    if (turn.number + turns < end) warn_of_tight_budget(turns, slots, needed);
    window.open({turn.number, turn.number + turns});
  }

  // About a lane's part of this step. With less, a batch would read one block again for each row.
  [[nodiscard]] int64_t least_turns(const Turn& turn) const {
    return std::max<int64_t>(draws_[turn.source] / (*turn.epoch)->lanes().parts(), 1);
  }

  // Adds the first of a row's units that are `left`, as far as their block goes.
  bool add_from(Window& window, const Turn& turn, Range left, bool urgent) {
    const int64_t block = window.block_at(left.begin);
    const Take take = take_of((*turn.epoch)->tape(), block, left, 0);
    if (units_done() > 0 && !window.holding(block).is_read()) {
      if (auto head = open_[turn.source].heads->take(block)) {
        add_to_row(turn, std::move(head), {0, take.size});
        return true;
      }
    }
    while (!window.holding(block).is_read()) {
      const Lot& takes = window.holding(block).takes_from(window.line_start() + units_done());
      const int64_t bytes = bytes_of(turn.source, block, units_in(takes));
      if (bytes > room() && !urgent) return false;
      if (bytes <= room() || window.turns().size() <= least_turns(turn)) {
        read(window, turn, block);
      } else {
        open_window(window, turn,
                    scale(window.turns().size(), std::max<int64_t>(room(), 0), bytes));
      }
    }
    const int64_t at = window.line_start() + units_done();
    add_to_row(turn, window.holding(block).lot_for({at, at + take.size}), {at, at + take.size});
    return true;
  }

  void read(Window& window, const Turn& turn, int64_t block) {
    const Epoch& epoch = **turn.epoch;
    Heads& heads = *open_[turn.source].heads;
    std::vector<Lot> lots = window.holding(block).split();
    Range reach = window.reach();
    const Range head{epoch.tape().block(block).begin, reach.begin + lookahead(turn)};
    const bool is_of_one_row = !head.empty() && head.size() < epoch.length() + lookahead(turn);
    // A read for only a few rows need not come near the block's start.
    const bool keeps_head = is_of_one_row && std::ssize(lots) == Holding::kLots &&
                            heads.wants(block) && may_keep_heads();
    const Take take = take_of(epoch.tape(), block, head, 0);
    if (keeps_head) {
      lots.push_back({take});
      reach.begin = head.begin;
    }
    const auto residents = read(turn, epoch.shared_tape(), block, reach, std::move(lots));
    window.holding(block).hold(residents);
    if (keeps_head) heads.keep(block, residents.back(), bytes_of(turn.source, block, take.size));
  }

  [[nodiscard]] bool may_keep_heads() const {
    return head_bytes_ < job().budget.held_bytes() / kBudgetOverHeads &&
           !job().packer.pads_damage();
  }

  // As add_from(), for units that belong to no visit: those round the end of an epoch.
  bool add_loose(const Turn& turn, Range left, bool urgent) {
    const Source& source = order_->sources()[turn.source];
    std::shared_ptr<const Tape> tape = (*turn.epoch)->shared_tape();
    if (left.begin >= tape->size()) {
      const int64_t first = (left.begin - tape->size()) % source.whole().size();
      left = {first, first + left.size()};
      tape = source.settings().tape;
    }
    const int64_t block = tape->block_at(left.begin, tape->blocks());
    const Take take = take_of(*tape, block, left, 0);
    // A source that is shorter than a row has the same units again and again.
    std::shared_ptr<Resident>& lot = loose_[{turn.source, tape.get(), left.begin, take.size}];
    if (!lot) {
      if (!urgent && bytes_of(turn.source, block, take.size) > room()) return false;
      lot = read(turn, tape, block, left, std::vector<Lot>(1, Lot{take})).front();
    }
    add_to_row(turn, lot, {0, take.size});
    return true;
  }

  std::vector<std::shared_ptr<Resident>> read(const Turn& turn, std::shared_ptr<const Tape> tape,
                                              int64_t block, Range reach, std::vector<Lot> lots) {
    std::vector<int64_t> units(lots.size());
    std::ranges::transform(lots, units.begin(), units_in);
    const auto& whole = order_->sources()[turn.source].settings().tape;
    return admit(std::make_unique<TapePortion>(turn.source, whole, std::move(tape), block, reach,
                                               std::move(lots)),
                 units);
  }

  void pass(Window& window, const Turn& turn) {
    if (turn.number < window.turns().begin) return;
    window.move_to(turn.number + 1);
    if (window.turns().empty()) open_bytes_ -= std::exchange(window.visit_bytes, 0);
  }

  void close(OpenEpoch& open) {
    for (const auto& window : open.windows) open_bytes_ -= window ? window->visit_bytes : 0;
    open = {};
  }

  [[nodiscard]] int64_t bytes_of(int32_t source, int64_t block, int64_t units) const {
    return job().packer.lot_bytes(source, block, units);
  }

  // About what one visit in each of a source's lanes takes.
  [[nodiscard]] int64_t visits_bytes(int32_t source) const {
    const SourceSettings& settings = order_->sources()[source].settings();
    const Tape& tape = *settings.tape;
    const int64_t units = tape.size() / tape.groups() / (settings.shuffle ? settings.visits : 1);
    return std::min<int64_t>(settings.lanes, tape.groups()) *
           bytes_of(source, tape.block_at(tape.size() / 2, tape.blocks()), units);
  }

  const Order* order_;
  Drawer drawer_;
  std::vector<int64_t> last_positions_;  // Of the mixture's sources, at the end of the share.
  // The visits of the rank's open windows, and what they come to if ranks share no lane.
  int64_t open_bytes_ = 0;
  int64_t expected_bytes_ = 0;
  int64_t head_bytes_ = 0;
  std::vector<OpenEpoch> open_;  // By source.
  RecentRows recent_;

  // Of the step being planned.
  const Stage* stage_ = nullptr;
  std::span<const Turn> turns_;  // The whole job's.
  std::vector<int64_t> draws_;   // How many of those each source has.
  std::vector<int64_t> mine_;
  std::map<std::tuple<int32_t, const Tape*, int64_t, int64_t>, std::shared_ptr<Resident>> loose_;
};

}  // namespace

std::unique_ptr<Planner> Order::planner(const Planner::Job& job) const {
  return std::make_unique<VisitPlanner>(*this, job);
}

}  // namespace tokenlane::order
