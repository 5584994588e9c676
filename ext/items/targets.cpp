#include "items/targets.h"

#include <algorithm>

#include "items/repeats.h"
#include "support/errors.h"
#include "support/random.h"

namespace tokenlane {
namespace {

constexpr uint64_t kKernelPurpose = 5;  // No order takes it for a key.

// How many more labels are the next token's id than their own token's.
int32_t lead_of_shifted(const int32_t* tokens, const int32_t* labels, int32_t count) {
  int32_t lead = 0;
  for (int32_t i = 0; i + 1 < count; ++i) {
    lead += (labels[i] == tokens[i + 1] ? 1 : 0) - (labels[i] == tokens[i] ? 1 : 0);
  }
  return lead;
}

// Decides one row.
class RowTargets {
 public:
  RowTargets(FinishedBatch& batch, const TargetRules& rules, int64_t row)
      : batch_(batch),
        rules_(rules),
        row_(row),
        length_(batch.lengths[row]),
        tokens_(batch.row_of(batch.tokens, row)),
        labels_(batch.row_of(batch.labels, row)) {}

  void take_stored() {
    for (const Interval& it : batch_.intervals_in(row_)) {
      if (it.start < length_) unshift(it, rules_.sources[batch_.sources[row_]]);
    }
    const int32_t* const ids = rules_.labels ? column(*rules_.labels) : tokens_;
    std::transform(ids, ids + length_, labels_,
                   [](int32_t id) { return id < 0 ? kIgnoredLabel : id; });
    for (const int32_t number : rules_.masks) {
      std::transform(labels_, labels_ + length_, column(number), labels_,
                     [](int32_t label, int32_t mask) { return mask == 0 ? kIgnoredLabel : label; });
    }
    std::fill(labels_ + length_, labels_ + batch_.width, kIgnoredLabel);
  }

  void run_kernel() {
    std::vector<int32_t> stored;
    if (!rules_.kernel_sees_targets) {
      if (rules_.labels || !rules_.masks.empty()) stored.assign(labels_, labels_ + length_);
      std::fill_n(labels_, length_, kIgnoredLabel);
    }
    std::vector<int32_t> boundaries{0};
    for (const Interval& it : batch_.intervals_in(row_)) {
      if (it.start < length_) boundaries.push_back(it.start + it.size);
    }
    const int64_t number = batch_.sequences[row_];
    rules_.transform->apply({.number = number,
                             .key = Key(rules_.seed).with(kKernelPurpose).with(number).hash(),
                             .tokens = {tokens_, tokens_ + length_},
                             .labels = {labels_, labels_ + length_},
                             .boundaries = boundaries});
    if (rules_.needs_own_ids) move_to_own_ids(number);
    for (size_t i = 0; i < stored.size(); ++i) {
      labels_[i] = stored[i] == kIgnoredLabel ? kIgnoredLabel : labels_[i];
    }
  }

  // Padding that the files store is no repeat, and neither is a lookahead's token.
  [[nodiscard]] bool repeats(int64_t lookahead) const {
    const int64_t inputs = batch_.width - lookahead;
    int32_t start = 0;
    for (const Interval& it : batch_.intervals_in(row_)) {
      if (it.real > 0) continue;
      if (has_repeats({tokens_ + start, tokens_ + it.start})) return true;
      start = it.start + it.size;
    }
    return start < inputs && has_repeats({tokens_ + start, tokens_ + inputs});
  }

  void drop() {
    std::fill_n(labels_, length_, kIgnoredLabel);
    for (const auto& [number, none] : rules_.blanks) std::fill_n(column(number), length_, none);
  }

 private:
  [[nodiscard]] int32_t* column(int32_t number) const {
    return batch_.row_of(batch_.aligned[number], row_);
  }

  void unshift(const Interval& it, const StoredTargets& stored) {
    const int32_t* const tokens = tokens_ + it.start;
    int32_t* const labels = rules_.labels ? column(*rules_.labels) + it.start : nullptr;
    bool is_shifted = false;
    if (labels != nullptr && !stored.with_labels.empty()) {
      const int32_t lead = lead_of_shifted(tokens, labels, it.size);
      is_shifted = lead == 0 ? stored.mostly_shifted : lead > 0;
    }
    for (const int32_t number : is_shifted ? stored.with_labels : stored.shifted) {
      int32_t* const values = column(number) + it.start;
      const int32_t none = number == rules_.labels ? kIgnoredLabel : 0;
      const int32_t last = it.size - 1;
      const int32_t at_last = values[last];
      std::shift_right(values, values + it.size, 1);
      // An added EOS that is a target stays one.
      if (tokens[last] == stored.added_eos && values[last] == none) values[last] = at_last;
      std::fill_n(values, it.real > 0 ? 1 : it.size, none);
    }
    if (labels == nullptr || !stored.ignored_id) return;
    std::transform(labels, labels + it.size, tokens, labels,
                   [ignored = *stored.ignored_id](int32_t label, int32_t token) {
                     return label == ignored && token != ignored ? kIgnoredLabel : label;
                   });
  }

  // A kernel may have shifted them already.
  void move_to_own_ids(int64_t number) {
    const auto is_own = [](int32_t label, int32_t token) { return label < 0 || label == token; };
    if (std::equal(labels_, labels_ + length_, tokens_, is_own)) return;
    std::rotate(labels_, labels_ + length_ - 1, labels_ + length_);
    if (labels_[0] < 0 && std::equal(labels_, labels_ + length_, tokens_, is_own)) return;
    throw ConfigError(
        text("in sequence ", number, ", the kernel gave a token a label that is neither its id",
             " nor the next one's, so it is not known whether this format should shift its labels. "
             "Give the Kernel",
             " causal=True if each is for the token before it to predict, or causal=False if each",
             " is for its own place's output."));
  }

  FinishedBatch& batch_;
  const TargetRules& rules_;
  int64_t row_;
  int32_t length_;
  int32_t* tokens_;
  int32_t* labels_;
};

}  // namespace

void decide_targets(FinishedBatch& batch, const TargetRules& rules, int64_t lookahead) {
  for (int64_t row = 0; row < batch.rows; ++row) {
    RowTargets targets(batch, rules, row);
    targets.take_stored();
    const bool repeats = rules.masks_repeats && targets.repeats(lookahead);
    if (rules.transform && batch.lengths[row] > 0) targets.run_kernel();
    if (!repeats) continue;
    targets.drop();
    ++batch.repeating_rows;
    batch.repeating_tokens += std::min<int64_t>(batch.lengths[row], batch.width - lookahead);
  }
}

}  // namespace tokenlane
