#pragma once

#include <memory>
#include <vector>

#include "order/source.h"

namespace tokenlane::order {

// Takes from one block of an epoch's tape. They count the tape's units of the block, until a worker
// asks for them and looks up where those are stored.
class TapePortion final : public Portion {
 public:
  // `reach` is what the visit could take of the tape, if it were read from its start.
  TapePortion(int32_t source_number, std::shared_ptr<const Tape> whole,
              std::shared_ptr<const Tape> tape, int64_t block_number, Range reach,
              std::vector<Lot> lots);

  Range needed() override;
  std::vector<Range> taken() override;
  Fragments fragments() override;
  std::vector<Lot> lots(std::span<const int64_t> edges) override;

 private:
  void look_up();

  std::shared_ptr<const Tape> whole_;
  std::shared_ptr<const Tape> rest_;  // Null once the takes count stored units.
  std::vector<Lot> lots_;
  Fragments fragments_;
};

}  // namespace tokenlane::order
