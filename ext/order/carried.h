// What is left of an epoch once a source has other files, another selection or another packing.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "catalog/selection/run_store.h"
#include "order/tape.h"

namespace tokenlane::order {

// Where a carried tape's blocks come from, from `first_block` up to the next stretch's.
struct Stretch {
  enum class Kind : uint8_t {
    kGone,     // Nothing is left of them.
    kNew,      // They are whole.
    kEarlier,  // They are blocks of the earlier tape, from number `first` on.
    kWritten,  // A pass has worked them out. They have the entries from number `first` on.
  };

  int64_t first_block = 0;
  Kind kind = Kind::kNew;
  int64_t first = 0;
};

// What a pass found to be left of one block. Its bytes are the edges of runs of the block's tokens.
struct Written {
  int64_t first_byte = 0;
  int32_t runs = 0;
  int32_t units = 0;
  int64_t checksum = 0;
};

struct WrittenRest {
  std::vector<Written> entries;
  std::shared_ptr<const RunStore> runs;
  std::shared_ptr<Store> store;
  bool counts_tokens = true;  // If not, the runs are fragments, and its units their rows or bins.
};

class Carried final : public Tape {
 public:
  // `whole` has the source's blocks as they are now.
  Carried(const Tape& whole, std::vector<Stretch> stretches, std::shared_ptr<const Tape> earlier,
          WrittenRest written, int32_t visits);

  [[nodiscard]] std::vector<Range> runs_of(int64_t number) const override;
  [[nodiscard]] Fragments fragments_of(int64_t number) const override;

 private:
  Carried(const std::shared_ptr<const BlockStarts>& starts, const Tape& whole, int32_t visits);
  // The block's own, with its own `first`.
  [[nodiscard]] Stretch stretch_of(int64_t number) const;
  [[nodiscard]] std::vector<Range> read(const Written& entry) const;

  std::vector<Stretch> stretches_;
  std::shared_ptr<const Tape> earlier_;
  WrittenRest written_;
};

}  // namespace tokenlane::order
