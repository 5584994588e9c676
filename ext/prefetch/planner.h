// Works out, with no I/O, which portions each coming batch needs, and keeps them within the budget.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "order/dealer.h"
#include "order/stretch.h"
#include "prefetch/budget.h"
#include "prefetch/packer.h"

namespace tokenlane {

// A portion from the time that it is planned. It counts against the budget until it is destroyed.
class Resident {
 public:
  Resident(const Portion& planned, int64_t bytes, std::atomic<int64_t>& account)
      : portion(planned), account_(account) {
    charge(bytes);
  }
  Resident(const Resident&) = delete;
  Resident& operator=(const Resident&) = delete;
  ~Resident() { charge(0); }

  // Replaces what it was charged before.
  void charge(int64_t bytes) { account_ += bytes - std::exchange(bytes_, bytes); }

  const Portion portion;
  // Once it is loaded, one of these is set.
  std::unique_ptr<Contents> contents;
  std::exception_ptr error;

 private:
  std::atomic<int64_t>& account_;
  int64_t bytes_ = 0;
};

struct PlannedBatch {
  BatchPlan plan;                                   // Its spans have no contents yet.
  std::vector<std::shared_ptr<Resident>> portions;  // The one that each span reads.
  std::vector<std::shared_ptr<Resident>> to_load;   // Those that no earlier batch needs.
};

// For one thread at a time, except for resident_bytes(). It must outlive what it plans.
class Planner {
 public:
  Planner(const Order& order, const Packer& packer, const Share& share, const Budget& budget,
          const Workspace& workspace);

  [[nodiscard]] bool finished() const { return step_ == end_step_; }
  [[nodiscard]] int64_t resident_bytes() const { return resident_bytes_; }

  // The next batch, or nothing if a portion that it needs does not fit yet; asking again goes on
  // from there. When it is `urgent`, no earlier batch is left to free memory, and portions shrink.
  std::optional<PlannedBatch> next(bool urgent);

 private:
  struct Lane {
    std::optional<Stretch> stretch;
    std::shared_ptr<Resident> held;
  };
  struct SourceState {
    std::vector<std::unique_ptr<Lane>> lanes;
    std::map<int64_t, std::vector<int64_t>> stretch_starts;  // By epoch, for the last few.
  };

  void begin_batch();
  bool plan_row(const Draw& draw, bool urgent);
  Lane& lane_at(const Draw& draw, int64_t position);
  std::shared_ptr<Resident> admit(int32_t source, const Visit& visit, Range needed, bool urgent);

  const Order& order_;
  const Packer& packer_;
  Budget budget_;
  const Workspace& workspace_;
  Dealer dealer_;
  Order::Drawer drawer_;
  std::atomic<int64_t> resident_bytes_ = 0;
  int64_t portions_held_;  // One for each source in each lane of the rank.
  std::vector<SourceState> sources_;
  int64_t step_;
  int64_t end_step_;

  // The batch being planned, and how far it has come.
  PlannedBatch batch_;
  std::vector<int64_t> sequences_;
  int32_t row_ = 0;
  int64_t units_done_ = 0;
};

}  // namespace tokenlane
