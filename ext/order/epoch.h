// One epoch of one source: its rows, and the lanes that take turns to give them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "order/spread.h"
#include "order/tape.h"

namespace tokenlane::order {

enum class Purpose : uint8_t { kHome = 7, kCuts, kTurns, kGroups, kStart, kSweeps, kSlots, kMix };

struct Shuffle {
  std::optional<Key> key;  // With none, a lane gives its rows as they are stored.
  int32_t lanes = 1;       // The most that there may be.
  int32_t visits = 1;
  std::vector<int64_t> lane_edges;  // If they are known. Finding them looks at all of the tape.
};

// Its rows are those that lie whole on its tape, numbered as they lie. Its draws count them as they
// come. The row that runs on into the next epoch has the number after theirs, and comes last.
// Immutable.
class Epoch {
 public:
  // The tape lies at the source's `position`, and the first row `offset` units into it.
  Epoch(std::shared_ptr<const Tape> tape, int64_t position, int64_t offset, int64_t length,
        Shuffle shuffle);

  [[nodiscard]] const Tape& tape() const { return *tape_; }
  [[nodiscard]] const std::shared_ptr<const Tape>& shared_tape() const { return tape_; }
  [[nodiscard]] const Shuffle& shuffle() const { return shuffle_; }
  [[nodiscard]] Range positions() const { return {position_, position_ + tape_->size()}; }
  [[nodiscard]] int64_t length() const { return length_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  // Each lane is a range of rows.
  [[nodiscard]] const Spread& lanes() const { return lanes_; }

  [[nodiscard]] Range units_of(int64_t row) const {
    return {offset_ + (row * length_), offset_ + ((row + 1) * length_)};
  }
  // The rows that begin within those units.
  [[nodiscard]] Range rows_in(Range units) const {
    return {rows_before(units.begin), rows_before(units.end)};
  }
  // The draws that have begun when the source is at that position.
  [[nodiscard]] int64_t draws_before(int64_t position) const {
    return rows_before(position - position_);
  }
  // The source's position when that row comes.
  [[nodiscard]] int64_t position_of(int64_t row) const;

  [[nodiscard]] Key key(Purpose purpose) const {
    return shuffle_.key.value_or(Key(0)).with(purpose);
  }

 private:
  [[nodiscard]] int64_t rows_before(int64_t unit) const {
    return std::min(divide_up(std::max<int64_t>(unit - offset_, 0), length_), rows_);
  }
  [[nodiscard]] std::vector<int64_t> lane_edges() const;
  void cut(Range rows, int64_t lanes, int64_t stretches, std::vector<int64_t>& edges) const;
  [[nodiscard]] int64_t group_edge_near(int64_t row, Range rows) const;

  std::shared_ptr<const Tape> tape_;
  int64_t position_;
  int64_t offset_;
  int64_t length_;
  int64_t rows_;
  Shuffle shuffle_;
  Spread lanes_;
};

}  // namespace tokenlane::order
