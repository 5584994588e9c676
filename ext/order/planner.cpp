// One rank's way through order 2. A lane's window is the turns of its visit that the rank holds the
// rows of: all that are left, unless memory is short.
#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <tuple>

#include "order/drawer.h"
#include "order/lane.h"
#include "order/tape_portion.h"

namespace tokenlane::order {
namespace {

// A portion is kept in so many lots, each freed once it is used. Lanes are at all points of their
// visits, so together they hold a little over half of those: this share at most.
constexpr int64_t kLots = 8;
constexpr double kShareHeld = 0.6;

// What a window has of one block.
struct Holding {
  Lot takes;                                                        // Until it is admitted.
  std::vector<std::pair<int64_t, std::shared_ptr<Resident>>> lots;  // Each with its line's end.
};

struct Window {
  Window(const Epoch& epoch, int32_t number) : lane(epoch, number) {}

  Lane lane;
  Range turns;
  int64_t next_turn = 0;  // The rows before it may be gone.
  Range reach;            // The units that the visit's rows lie in.
  Range blocks;
  std::vector<Holding> holdings;  // One for each of those.
  int64_t visit_bytes = 0;
};

struct OpenEpoch {
  std::shared_ptr<const Epoch> epoch;
  std::vector<std::unique_ptr<Window>> windows;  // By lane.
};

class VisitPlanner final : public Planner {
 public:
  VisitPlanner(const Order& order, const Job& job)
      : Planner(job),
        order_(order),
        drawer_(order),
        lookahead_(job.packer.lookahead()),
        last_positions_(order.mixture().positions(
            job.share.sequences_of(std::max(job.share.steps.end - 1, job.share.steps.begin)).end)),
        open_(order.sources().size()) {
    for (int32_t source = 0; source < std::ssize(open_); ++source) {
      expected_bytes_ += visits_bytes(source) / job.share.world_size;
    }
  }

 private:
  void deal(BatchPlan& plan) override {
    const Share& share = job().share;
    const Range sequences = share.sequences_of(plan.step);
    let_go(sequences.begin);
    turns_ = drawer_.turns_of(sequences);
    plan.length = order_.length_of(sequences.begin);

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

  // Frees what the last step has finished, on any rank, and all of a source that has no weight now.
  void let_go(int64_t next_sequence) {
    loose_.clear();
    for (const Turn& turn : job().share.world_size > 1 ? turns_ : std::span<const Turn>()) {
      if (turn.lane == Turn::kNoLane) continue;
      OpenEpoch& open = open_[turn.source];
      if (open.epoch != *turn.epoch) {
        if (open.epoch && open.epoch->positions().begin < (*turn.epoch)->positions().begin)
          close(open);
      } else if (Window* window = open.windows[turn.lane].get()) {
        if (turn.number + 1 >= window->turns.end) close(*window);
      }
    }
    const Stage& stage = order_.mixture().stage_of(next_sequence);
    if (std::exchange(stage_, &stage) == &stage) return;
    for (size_t source = 0; source < open_.size(); ++source) {
      if (stage.weights[order_.in_mixture()[source]] == 0) close(open_[source]);
    }
  }

  bool plan_row(int32_t row, bool urgent) override {
    const Turn& turn = turns_[mine_[row]];
    const Epoch& epoch = **turn.epoch;
    Window* window = turn.lane == Turn::kNoLane ? nullptr : &window_at(turn);
    Range units =
        epoch.units_of(window != nullptr ? window->lane.row_at(turn.number) : epoch.rows());
    const int64_t size = epoch.tape().size();
    units.end =
        std::min(units.end + lookahead_, std::max(turn.limit - epoch.positions().begin, size));
    while (units_done() < units.size()) {
      const Range left{units.begin + units_done(), units.end};
      const bool is_added = window != nullptr && left.begin < size
                                ? add_from(*window, turn, left, urgent)
                                : add_loose(turn, left, urgent);
      if (!is_added) return false;
    }
    if (window != nullptr && (window->next_turn = turn.number + 1) == window->turns.end)
      close(*window);
    return true;
  }

  Window& window_at(const Turn& turn) {
    OpenEpoch& open = open_[turn.source];
    if (open.epoch != *turn.epoch) {
      close(open);
      open.epoch = *turn.epoch;
      open.windows.resize(open.epoch->lanes().parts());
    }
    std::unique_ptr<Window>& window = open.windows[turn.lane];
    if (!window) window = std::make_unique<Window>(*open.epoch, turn.lane);
    if (turn.number < window->next_turn || turn.number >= window->turns.end)
      open_window(*window, turn, Spread::kNever);
    return *window;
  }

  // From this turn on, for up to `most` turns.
  void open_window(Window& window, const Turn& turn, int64_t most) {
    close(window);
    const Epoch& epoch = **turn.epoch;
    const Tape& tape = epoch.tape();
    const Visit visit = window.lane.visit_at(turn.number);
    window.reach = {epoch.units_of(visit.rows.begin).begin,
                    std::min(epoch.units_of(visit.rows.end).begin + lookahead_, tape.size())};
    window.blocks = {tape.block_at(window.reach.begin, tape.blocks()),
                     tape.block_at(window.reach.end - 1, tape.blocks()) + 1};
    const int64_t slots = divide_up(visit.rows.size(), epoch.shuffle().visits);
    window.visit_bytes = bytes_of(turn.source, window.blocks.begin, slots * epoch.length());
    open_bytes_ += window.visit_bytes;

    const auto wanted_bytes = static_cast<double>(std::max(open_bytes_, expected_bytes_));
    const double fits = static_cast<double>(job().budget.held_bytes()) / wanted_bytes;
    if (fits < kShareHeld) most = std::min(most, static_cast<int64_t>(fits * slots));
    const int64_t last_position = last_positions_[order_.in_mixture()[turn.source]];
    const int64_t last_turn =
        epoch.lanes().turns_before(turn.lane, epoch.draws_before(last_position));
    const int64_t wanted = std::min(visit.turns().end, last_turn) - turn.number;
    window.turns = {turn.number, turn.number + std::clamp<int64_t>(most, 1, wanted)};
    window.next_turn = turn.number;
    if (window.turns.size() < wanted) {
      warn_of_tight_budget(window.turns.size(), slots,
                           static_cast<int64_t>(wanted_bytes * kShareHeld));
    }

    window.holdings.resize(window.blocks.size());
    int64_t at = 0;
    for (int64_t number = window.turns.begin; number < window.turns.end; ++number) {
      Range left = epoch.units_of(window.lane.row_at(number));
      left.end = std::min(left.end + lookahead_, tape.size());
      for (int64_t next = at; !left.empty();) {
        const int64_t block = tape.block_at(left.begin, window.blocks);
        const Take take = take_of(tape, block, left, next);
        window.holdings[block - window.blocks.begin].takes.push_back(take);
        left.begin += take.size;
        next += take.size;
      }
      at += epoch.length() + lookahead_;
    }
  }

  // Adds the first of a row's units that are `left`, as far as their block goes.
  bool add_from(Window& window, const Turn& turn, Range left, bool urgent) {
    const Epoch& epoch = **turn.epoch;
    const int64_t block = epoch.tape().block_at(left.begin, window.blocks);
    const auto line_start = [&] {
      return ((turn.number - window.turns.begin) * (epoch.length() + lookahead_)) + units_done();
    };
    Holding* holding = &window.holdings[block - window.blocks.begin];
    while (holding->lots.empty()) {
      // Other ranks may have had the first of them.
      std::erase_if(holding->takes, [at = line_start()](const Take& take) { return take.at < at; });
      const int64_t bytes = bytes_of(turn.source, block, units_in(holding->takes));
      const int64_t turns = window.turns.end - turn.number;
      if (bytes > room() && !urgent) return false;
      if (bytes <= room() || turns == 1) {
        hold(*holding, turn, block, window.reach);
      } else {
        open_window(window, turn, scale(turns, std::max<int64_t>(room(), 0), bytes));
        holding = &window.holdings[block - window.blocks.begin];
      }
    }
    const int64_t at = line_start();
    const Range line{at, at + take_of(epoch.tape(), block, left, at).size};
    while (holding->lots.back().first < line.end) holding->lots.pop_back();
    add_span(holding->lots.back().second, line);
    if (holding->lots.back().first == line.end) holding->lots.pop_back();
    return true;
  }

  void hold(Holding& holding, const Turn& turn, int64_t block, Range reach) {
    const Lot takes = std::exchange(holding.takes, {});
    const int64_t count = std::min(kLots, std::ssize(takes));
    std::vector<Lot> lots;
    std::vector<int64_t> units;
    for (int64_t i = 0; i < count; ++i) {
      lots.emplace_back(takes.begin() + scale(std::ssize(takes), i, count),
                        takes.begin() + scale(std::ssize(takes), i + 1, count));
      units.push_back(units_in(lots.back()));
      holding.lots.emplace_back(int64_t{lots.back().back().at} + lots.back().back().size, nullptr);
    }
    const Tape& whole = order_.sources()[turn.source].whole();
    auto residents =
        admit(std::make_unique<TapePortion>(turn.source, whole, (*turn.epoch)->shared_tape(), block,
                                            reach, std::move(lots)),
              units);
    for (int64_t i = 0; i < count; ++i) holding.lots[i].second = std::move(residents[i]);
    std::ranges::reverse(holding.lots);
  }

  // The same for units that belong to no visit: those round the end of an epoch.
  bool add_loose(const Turn& turn, Range left, bool urgent) {
    const Source& source = order_.sources()[turn.source];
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
      lot = admit(std::make_unique<TapePortion>(turn.source, source.whole(), tape, block, left,
                                                std::vector<Lot>(1, Lot{take})),
                  std::array<int64_t, 1>{take.size})
                .front();
    }
    add_span(lot, {0, take.size});
    return true;
  }

  void close(Window& window) {
    open_bytes_ -= std::exchange(window.visit_bytes, 0);
    window.turns = {};
    window.holdings.clear();
  }

  void close(OpenEpoch& open) {
    for (const auto& window : open.windows) {
      if (window) close(*window);
    }
    open.windows.clear();
    open.epoch = nullptr;
  }

  static Take take_of(const Tape& tape, int64_t block, Range left, int64_t at) {
    const Range units = tape.block(block);
    return {static_cast<int32_t>(left.begin - units.begin),
            static_cast<int32_t>(left.within(units).size()), at, true};
  }

  static int64_t units_in(const Lot& takes) {
    return std::transform_reduce(takes.begin(), takes.end(), int64_t{0}, std::plus(),
                                 [](const Take& take) { return take.size; });
  }

  [[nodiscard]] int64_t bytes_of(int32_t source, int64_t block, int64_t units) const {
    return job().packer.lot_bytes(source, block, units);
  }

  // About what one visit in each of a source's lanes takes.
  [[nodiscard]] int64_t visits_bytes(int32_t source) const {
    const SourceSettings& settings = order_.sources()[source].settings();
    const Tape& tape = *settings.tape;
    const int64_t units = tape.size() / tape.groups() / (settings.shuffle ? settings.visits : 1);
    return std::min<int64_t>(settings.lanes, tape.groups()) *
           bytes_of(source, tape.block_at(tape.size() / 2, tape.blocks()), units);
  }

  const Order& order_;
  Drawer drawer_;
  int64_t lookahead_;
  std::vector<int64_t> last_positions_;  // Of the mixture's sources, at the end of the share.
  std::vector<OpenEpoch> open_;          // By source.
  // The visits of the rank's open windows, and what they come to if ranks share no lane.
  int64_t open_bytes_ = 0;
  int64_t expected_bytes_ = 0;

  // Of the step being planned.
  const Stage* stage_ = nullptr;
  std::span<const Turn> turns_;  // The whole job's.
  std::vector<int64_t> mine_;
  std::map<std::tuple<int32_t, const Tape*, int64_t, int64_t>, std::shared_ptr<Resident>> loose_;
};

}  // namespace

std::unique_ptr<Planner> Order::planner(const Planner::Job& job) const {
  return std::make_unique<VisitPlanner>(*this, job);
}

}  // namespace tokenlane::order
