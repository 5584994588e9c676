// One source's epochs, one after another with no gap.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "order/epoch.h"
#include "order/rest.h"

namespace tokenlane::order {

struct SourceSettings {
  std::shared_ptr<const Tape> tape;  // With all its units.
  std::string name;
  uint64_t seed = 0;
  bool shuffle = true;
  int32_t lanes = 1;
  int32_t visits = 1;
  // If it goes on from what it was before a change: the rest of that epoch, which it begins with.
  std::shared_ptr<const Tape> carried = nullptr;
};

// Epoch e lies at the positions from e times the source's size. Immutable.
class Source {
 public:
  // From `position` on, rows have `length` units. The epoch that it lies in goes on with `tape`.
  struct Cutting {
    int64_t position = 0;
    int64_t length = 1;
    std::shared_ptr<const Tape> tape;
  };

  // Each of the `cuts` is a position and a length. They rise, from the source's first position.
  Source(SourceSettings settings, const std::vector<std::pair<int64_t, int64_t>>& cuts);

  [[nodiscard]] const SourceSettings& settings() const { return settings_; }
  [[nodiscard]] const Tape& whole() const { return *settings_.tape; }
  [[nodiscard]] const std::vector<Cutting>& cuttings() const { return cuttings_; }
  [[nodiscard]] const Cutting& cutting_at(int64_t position) const;

  // The position at which the tape that holds `position` begins.
  [[nodiscard]] int64_t tape_start(const Cutting& cutting, int64_t position) const {
    const bool is_first = position < cutting.position + cutting.tape->size();
    return is_first ? cutting.position : position - (position % whole().size());
  }
  [[nodiscard]] std::shared_ptr<const Epoch> epoch_at(const Cutting& cutting, int64_t position,
                                                      std::vector<int64_t> lane_edges = {}) const;
  // The tape that holds `position`, and what has been given of it. Nothing at its start.
  [[nodiscard]] const std::shared_ptr<const Tape>& tape_at(int64_t position) const;
  [[nodiscard]] std::optional<Given> given_at(int64_t position,
                                              std::vector<int64_t> lane_edges = {}) const;
  // What that leaves.
  [[nodiscard]] std::shared_ptr<const Tape> rest_at(int64_t position) const;
  // Where a lane lies in the source, out of 2^32. Each source has its own point in its lanes.
  [[nodiscard]] int64_t home_of(Range lane, int64_t rows) const;

 private:
  SourceSettings settings_;
  Key key_;
  int64_t point_;
  std::vector<Cutting> cuttings_;
};

// For a tape that has so many of the whole one's units. A visit reads a block whole, however little
// is left of it. So a rest has only as many visits as its epoch had left, and groups that are
// smaller by as much.
int32_t visits_for(int64_t units, const Tape& whole, int32_t visits);
int64_t group_units_for(int64_t units, const Tape& whole, int32_t visits);

}  // namespace tokenlane::order
