// The last step of packing tokens.
#pragma once

#include <memory>
#include <optional>

#include "items/intervals.h"
#include "items/item.h"
#include "items/targets.h"

namespace tokenlane {

// Packs as its TokenPacker does, and makes each batch a FinishedBatch.
class Finisher final : public Packer {
 public:
  // With a layout, each batch is cut into items.
  Finisher(std::shared_ptr<const TokenPacker> packer, IntervalRules intervals, TargetRules targets,
           std::optional<ItemLayout> layout)
      : packer_(std::move(packer)),
        intervals_(intervals),
        targets_(std::move(targets)),
        layout_(std::move(layout)) {}

  [[nodiscard]] int64_t lot_bytes(int32_t source, int64_t block, int64_t units) const override {
    return packer_->lot_bytes(source, block, units);
  }
  [[nodiscard]] int64_t batch_bytes(int64_t rows, int64_t length) const override;
  [[nodiscard]] Overheads overheads(int64_t rows, int64_t length) const override;
  [[nodiscard]] int64_t lookahead() const override { return packer_->lookahead(); }
  [[nodiscard]] int64_t lookahead_of(int32_t source) const override {
    return packer_->lookahead_of(source);
  }
  [[nodiscard]] bool pads_damage() const override { return packer_->pads_damage(); }
  [[nodiscard]] int requests_in_flight() const override { return packer_->requests_in_flight(); }
  std::unique_ptr<Fetched> fetch(Portion& portion, Workspace& workspace) const override {
    return packer_->fetch(portion, workspace);
  }
  std::shared_ptr<Batch> pack(const BatchPlan& plan, Workspace& workspace) const override;

 private:
  std::shared_ptr<const TokenPacker> packer_;
  IntervalRules intervals_;
  TargetRules targets_;
  std::optional<ItemLayout> layout_;
};

}  // namespace tokenlane
