// The turns of a lane's visit that a rank holds the rows of: all that are left, unless memory is
// short. Their rows lie on a line, one after another.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "order/lane.h"
#include "prefetch/planner.h"

namespace tokenlane::order {

// The first of those units of a tape, as far as their block goes.
Take take_of(const Tape& tape, int64_t block, Range units, int64_t at);

int64_t units_in(const Lot& takes);

// What a window has of one block. It is read when a batch first needs some of it.
class Holding {
 public:
  // So many lots, each freed once it is used. Lanes are at all points of their visits, so together
  // they hold a little over half of those: at most this share.
  static constexpr int64_t kLots = 12;
  static constexpr double kShareHeld = 0.56;

  void add(const Take& take) { takes_.push_back(take); }
  // Those that are not read yet, from that point of the line on. Other ranks had the earlier ones.
  const Lot& takes_from(int64_t at);

  [[nodiscard]] bool is_read() const { return !lots_.empty(); }
  // Gives up its takes, to be read. It must then be told where they will be.
  std::vector<Lot> split();
  void hold(std::span<const std::shared_ptr<Resident>> lots);
  // It lets go of the lots up to the end of that range.
  std::shared_ptr<Resident> lot_for(Range line);

 private:
  struct Held {
    int64_t end = 0;  // On the line.
    std::shared_ptr<Resident> lot;
  };

  Lot takes_;
  std::vector<Held> lots_;  // The next is last.
};

// The epoch must outlive it.
class Window {
 public:
  Window(const Epoch& epoch, int32_t lane_number, int64_t lookahead)
      : epoch_(epoch), lane_(epoch, lane_number), lookahead_(lookahead) {}

  [[nodiscard]] Lane& lane() { return lane_; }
  // Those that have not been planned yet.
  [[nodiscard]] Range turns() const { return turns_; }
  // The units that the rows of the whole visit lie in.
  [[nodiscard]] Range reach() const { return reach_; }

  // The turns must be of one visit.
  void open(Range turns);
  // Goes on to that turn. At its end, it frees all that it holds.
  void move_to(int64_t turn);

  // For a unit of the row of its first turn, and where that row begins on the line.
  [[nodiscard]] int64_t block_at(int64_t unit) const {
    return epoch_.tape().block_at(unit, blocks_);
  }
  [[nodiscard]] int64_t line_start() const {
    return (turns_.begin - first_turn_) * (epoch_.length() + lookahead_);
  }
  [[nodiscard]] Holding& holding(int64_t block) { return holdings_[block - blocks_.begin]; }

  int64_t visit_bytes = 0;  // While it is open. The planner keeps it.

 private:
  const Epoch& epoch_;
  Lane lane_;
  int64_t lookahead_;
  int64_t first_turn_ = 0;
  Range turns_;
  Range reach_;
  Range blocks_;
  std::vector<Holding> holdings_;  // One for each of those.
};

}  // namespace tokenlane::order
