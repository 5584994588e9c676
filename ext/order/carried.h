// What is left of an epoch once a source has other files, another selection or another packing.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "catalog/selection/run_store.h"
#include "order/rest.h"

namespace tokenlane::order {

// Where a carried tape's blocks come from, from `first_block` up to the next stretch's.
struct Stretch {
  enum class Kind : uint8_t {
    kNew,      // They are whole, or else empty.
    kEarlier,  // They are blocks of the earlier tape, from number `first` on.
    kWritten,  // A pass has worked them out. They have the entries from number `first` on.
  };

  int64_t first_block = 0;
  Kind kind = Kind::kNew;
  int64_t first = 0;
};

// Lists of 32-bit numbers among a selection's runs.
struct KeptLists {
  std::vector<int64_t> starts;  // Of each one's bytes, and then the end of the last.
  std::vector<int64_t> checksums;
  std::shared_ptr<const RunStore> runs;
  std::shared_ptr<Store> store;

  [[nodiscard]] std::vector<int64_t> read(int64_t number) const;
};

// What a pass found to be left of some blocks.
struct WrittenRest {
  KeptLists edges;            // For each entry, those of its runs among the block's tokens.
  bool counts_tokens = true;  // If not, the runs are fragments, and its units their rows or bins.
};

// What a source had left when it changed: a tape, less what it had `given` of that.
struct Earlier {
  std::shared_ptr<const Tape> tape;
  std::optional<Given> given;
};

class Carried final : public Tape {
 public:
  // `sizes` has a list for each page of blocks.
  Carried(int64_t blocks, int64_t group_units, std::vector<Heading> headings, KeptLists sizes,
          std::vector<Stretch> stretches, Earlier earlier, WrittenRest written);

  [[nodiscard]] std::vector<Range> runs_of(int64_t number) const override;
  [[nodiscard]] Fragments fragments_of(int64_t number) const override;

 private:
  // The block's own, with its own `first`.
  [[nodiscard]] Stretch stretch_of(int64_t number) const;
  [[nodiscard]] std::vector<Range> read(int64_t entry) const;

  std::vector<Stretch> stretches_;
  Earlier earlier_;
  WrittenRest written_;
};

}  // namespace tokenlane::order
