#include "order/tape.h"

namespace tokenlane::order {

Runs::Runs(std::vector<Range> runs) : runs_(std::move(runs)) {
  for (const Range run : runs_) starts_.push_back(starts_.back() + run.size());
}

}  // namespace tokenlane::order
