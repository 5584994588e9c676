// One source's epochs, one after another with no gap.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "order/epoch.h"
#include "order/mixture.h"

namespace tokenlane::order {

struct SourceSettings {
  std::shared_ptr<const Tape> tape;  // With all its units.
  std::string name;
  uint64_t seed = 0;
  bool shuffle = true;
  int32_t lanes = 1;
  int32_t visits = 1;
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

  // `number` is its own in the mixture.
  Source(SourceSettings settings, const Mixture& mixture, int32_t number);

  [[nodiscard]] const SourceSettings& settings() const { return settings_; }
  [[nodiscard]] const Tape& whole() const { return *settings_.tape; }
  [[nodiscard]] const std::vector<Cutting>& cuttings() const { return cuttings_; }
  [[nodiscard]] const Cutting& cutting_at(int64_t position) const;

  // The position at which the tape that holds `position` begins.
  [[nodiscard]] int64_t tape_start(const Cutting& cutting, int64_t position) const {
    return std::max(position - (position % whole().size()), cutting.position);
  }
  [[nodiscard]] std::shared_ptr<const Epoch> epoch_at(const Cutting& cutting,
                                                      int64_t position) const;
  // Where a lane lies in the source, out of 2^32. Each source has its own point in its lanes.
  [[nodiscard]] int64_t home_of(Range lane, int64_t rows) const;

 private:
  // For a tape that begins at that position.
  [[nodiscard]] int32_t visits_from(int64_t position) const;

  SourceSettings settings_;
  Key key_;
  int64_t point_;
  std::vector<Cutting> cuttings_;
};

}  // namespace tokenlane::order
