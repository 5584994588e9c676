// Which tokens the loss is taken on. The files' columns decide, then a kernel, then mask_repeats.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "items/finished_batch.h"
#include "items/transform.h"

namespace tokenlane {

// How one source's labels and masks stand to its tokens. A column is shifted if it holds each
// token's value one place early. Columns go by their number among the batch's aligned ones.
struct StoredTargets {
  std::vector<int32_t> shifted;
  // Those that are shifted wherever the labels are. Each document's labels decide, if they can.
  std::vector<int32_t> with_labels;
  bool mostly_shifted = false;
  std::optional<int32_t> ignored_id;  // A label that means no target, unless it is the token's own.
  std::optional<int32_t> added_eos;
};

struct TargetRules {
  std::optional<int32_t> labels;
  std::vector<int32_t> masks;  // A token is no target where one of these is 0.
  std::vector<StoredTargets> sources;
  std::shared_ptr<const Transform> transform;
  // If not, its labels are all ignored at first, and count only where the files have a target.
  bool kernel_sees_targets = false;
  bool needs_own_ids = false;  // Whether each of the kernel's labels must be its token's id.
  uint64_t seed = 0;
  bool masks_repeats = false;
  // The columns that mark answers, each with what it holds in a row that repeats.
  std::vector<std::pair<int32_t, int32_t>> blanks;

  [[nodiscard]] bool any() const { return labels || !masks.empty() || transform || masks_repeats; }
};

// Fills the batch's `labels`, and puts each value of a shifted column at its own token.
void decide_targets(FinishedBatch& batch, const TargetRules& rules, int64_t lookahead);

}  // namespace tokenlane
