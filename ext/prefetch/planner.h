// Works out, with no I/O, which portions each coming batch needs, and keeps them within the budget.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include "prefetch/budget.h"
#include "prefetch/packer.h"
#include "prefetch/share.h"

namespace tokenlane {

// A lot from the time that it is planned. It counts against the budget until it is destroyed.
class Resident {
 public:
  Resident(int64_t bytes, std::atomic<int64_t>& account) : account_(account) { charge(bytes); }
  Resident(const Resident&) = delete;
  Resident& operator=(const Resident&) = delete;
  ~Resident() { charge(0); }

  // Replaces what it was charged before.
  void charge(int64_t bytes) { account_ += bytes - std::exchange(bytes_, bytes); }

  // Once it is loaded, one of these is set.
  std::unique_ptr<Contents> contents;
  std::exception_ptr error;

 private:
  std::atomic<int64_t>& account_;
  int64_t bytes_ = 0;
};

struct PlannedPortion {
  std::unique_ptr<Portion> portion;
  std::vector<std::shared_ptr<Resident>> lots;
};

struct PlannedBatch {
  BatchPlan plan;                               // Its spans have no contents yet.
  std::vector<std::shared_ptr<Resident>> lots;  // The one that each span reads.
  std::vector<PlannedPortion> to_load;          // Those that no earlier batch needs.
};

class Order;

// Each order has its own kind. For one thread at a time, except for resident_bytes() and
// set_wanted(). It must
// outlive what it plans.
class Planner {
 public:
  struct Job {
    const Packer& packer;
    Share share;
    Budget budget;
    const Workspace& workspace;
  };

  explicit Planner(Job job) : job_(std::move(job)), step_(job_.share.steps.begin) {}
  virtual ~Planner() = default;

  [[nodiscard]] bool finished() const { return step_ == job_.share.steps.end; }
  [[nodiscard]] int64_t resident_bytes() const { return resident_bytes_; }

  // The next batch, or nothing if a portion that it needs does not fit yet; asking again goes on
  // from there. When it is `urgent`, no earlier batch is left to free memory, and portions shrink.
  std::optional<PlannedBatch> next(bool urgent);

  // No step before this one will be asked for again.
  void set_wanted(int64_t step) { wanted_.store(step, std::memory_order_relaxed); }
  // Goes on from `step` with an order that differs only in its weights from there on.
  void steer(const Order& order, Range steps);

 protected:
  [[nodiscard]] int64_t step() const { return step_; }
  [[nodiscard]] int64_t wanted() const { return wanted_.load(std::memory_order_relaxed); }
  [[nodiscard]] const Job& job() const { return job_; }
  [[nodiscard]] int64_t units_done() const { return units_done_; }
  [[nodiscard]] int64_t room() const { return job_.budget.portion_bytes - resident_bytes_; }

  // Has the portion loaded, and gives its lots, which hold so many units each.
  std::vector<std::shared_ptr<Resident>> admit(std::unique_ptr<Portion> portion,
                                               std::span<const int64_t> lot_units);
  void add_span(std::shared_ptr<Resident> lot, Range line, bool starts_piece = false);
  // For a portion that holds only `kept` of the `wanted` units. `held_bytes` would hold all.
  void warn_of_tight_budget(int64_t kept, int64_t wanted, int64_t held_bytes) const;

 private:
  // Gives the plan of a step its length, and the rank's rows in the order of their sequences.
  virtual void deal(BatchPlan& plan) = 0;
  // Adds the row's spans, after its first `units_done()`. False if it has to wait for room.
  virtual bool plan_row(int32_t row, bool urgent) = 0;
  virtual void follow(const Order& /*order*/) { throw std::logic_error("this order is fixed"); }

  Job job_;
  std::atomic<int64_t> resident_bytes_ = 0;
  int64_t step_;
  std::atomic<int64_t> wanted_ = 0;

  // The batch being planned, and how far it has come.
  PlannedBatch batch_;
  int32_t row_ = 0;
  int64_t units_done_ = 0;
};

}  // namespace tokenlane
