// One source's units, and how each epoch shares them out among the lanes. A unit is a token, or
// whatever else fills a whole sequence: a row, a bin. README.md here has the terms.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "prefetch/packer.h"
#include "support/random.h"
#include "support/range.h"

namespace tokenlane::order1 {

enum class Purpose : uint8_t { kStretches = 1, kParts = 2, kPieces = 3, kMixture = 4, kPass = 6 };

struct Settings {
  uint64_t seed = 0;
  int32_t lanes = 1;
  bool shuffle = false;
  int64_t stride = 1;       // The units in one of the run's first sequences.
  int64_t first_epoch = 0;  // Whose random numbers the ring's epoch 0 takes.
};

// What one block has in common with one stretch.
struct Part {
  int64_t epoch = 0;
  int64_t block = 0;
  Range units;  // Within the block.

  bool operator==(const Part&) const = default;
};

// Immutable.
class Ring {
 public:
  Ring(std::shared_ptr<const BlockStarts> starts, const std::string& name, Settings settings);

  [[nodiscard]] int64_t units() const { return starts_->back(); }
  [[nodiscard]] int64_t blocks() const { return std::ssize(*starts_) - 1; }
  [[nodiscard]] Range block(int64_t number) const {
    return {(*starts_)[number], (*starts_)[number + 1]};
  }
  [[nodiscard]] int64_t block_at(int64_t unit) const;

  // A position counts the units that a lane has had of this source. These are those of one epoch.
  [[nodiscard]] Range positions(int32_t lane, int64_t epoch) const;
  [[nodiscard]] int64_t epoch_at(int32_t lane, int64_t position) const;
  // For each lane, the unit that its stretch starts at.
  [[nodiscard]] std::vector<int64_t> stretch_starts(int64_t epoch) const;

  // These are empty without shuffling.
  [[nodiscard]] std::optional<Random> random_for_parts(int32_t lane, int64_t epoch) const;
  [[nodiscard]] std::optional<Random> random_for_pieces(const Part& part) const;

 private:
  [[nodiscard]] int64_t taken(int32_t lane, int64_t epochs) const;
  [[nodiscard]] std::optional<Random> random(int64_t epoch, Purpose purpose, int64_t number) const;

  std::shared_ptr<const BlockStarts> starts_;
  Settings settings_;
  Key key_;
};

}  // namespace tokenlane::order1
