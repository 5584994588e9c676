#include "prefetch/prefetcher.h"

#include <algorithm>
#include <deque>
#include <system_error>
#include <thread>
#include <tuple>

#include "prefetch/gauges.h"
#include "support/mutex.h"

namespace tokenlane {

// Each worker takes whichever job is most pressing: planning, then packing, then loading a portion.
// Fetching from a remote store or a cold disk mostly waits, so then it has threads of its own. From
// the page cache, the worker that will decode the bytes fetches them into its own core's cache.
//
// `slots_` holds the batches in order: first those packed or being packed, then those only planned.
class Prefetcher::Pipeline {
 public:
  Pipeline(std::shared_ptr<const Order> order, std::shared_ptr<const Packer> packer,
           const Share& share, Resources resources, std::shared_ptr<Meter> meter)
      : order_(std::move(order)),
        packer_(std::move(packer)),
        budget_(resources.memory_budget, *packer_, share.largest_batch(),
                order_->length_of(share.sequences_of(share.steps.begin).begin)),
        workers_(resources.threads),
        remote_(packer_->requests_in_flight() > 0),
        // Scratch beyond the usual eighth is room for one large load, not for two or idle buffers.
        workspace_(
            stop_.get_token(),
            resources.memory_budget - (budget_.scratch_bytes - (resources.memory_budget / 8)),
            resources.memory_budget / 8, std::move(meter)),
        planner_(order_->planner({*packer_, share, budget_, workspace_})),
        all_planned_(planner_->finished()) {}

  ~Pipeline() { close(); }

  void start() {
    const Lock lock(mutex_);
    for (int i = 0; i < workers_; ++i) threads_.emplace_back([this] { work(); });
    start_fetchers(packer_->requests_in_flight());
  }

  bool wait(std::chrono::milliseconds patience) {
    const Lock lock(mutex_);
    return batch_ready_.wait_for(mutex_, patience,
                                 [&]() REQUIRES(mutex_) { return ended() || front_ready(); });
  }

  std::shared_ptr<Batch> pop() {
    std::shared_ptr<Batch> batch;
    bool wake = false;
    {
      const Lock lock(mutex_);
      if (ended()) throw Cancelled();
      if (!front_ready()) return nullptr;
      if (slots_.front().error) std::rethrow_exception(slots_.front().error);
      batch = std::move(slots_.front().batch);
      appetite_.add(slots_.front().rows);
      planner_->set_wanted(slots_.front().step + 1);
      slots_.pop_front();
      --claimed_;
      // Workers sleep until half the batches are gone, so most calls wake nobody.
      wake = idle_workers_ > 0 && claimed_ <= budget_.batches_ahead / 2 && can_pack();
    }
    if (wake) work_ready_.notify_one();
    return batch;
  }

  bool steer(std::shared_ptr<const Order> order, Range steps) {
    {
      const Lock lock(mutex_);
      ++steerers_;
      while (planning_) plan_done_.wait(mutex_);
      --steerers_;
      if (closed_ || has_failed_) return false;
      planner_->steer(*order, steps);
      order_.swap(order);  // The old one may need the GIL to end, so that waits for the lock.
      for (Slot& slot : slots_) slot.is_void = true;
      drop_void();
      all_planned_ = planner_->finished();
      stuck_at_ = -1;
    }
    work_ready_.notify_all();
    return true;
  }

  void close() {
    const Lock one_at_a_time(closing_);
    stop_.request_stop();
    std::vector<std::jthread> threads;
    {
      const Lock lock(mutex_);
      closed_ = true;
      threads.swap(threads_);
    }
    work_ready_.notify_all();
    fetch_ready_.notify_all();
    batch_ready_.notify_all();
    threads.clear();
    const Lock lock(mutex_);
    slots_.clear();
    to_fetch_.clear();
    to_decode_.clear();
    planner_.reset();
    workspace_.pool->close();
  }

  int64_t resident_bytes() {
    const Lock lock(mutex_);
    return closed_ ? 0
                   : budget_.overheads.kept_bytes + planner_->resident_bytes() +
                         (claimed_ * budget_.batch_bytes);
  }

 private:
  struct Slot {
    PlannedBatch planned;
    int64_t step = 0;
    int64_t rows = 0;
    int64_t new_portions = 0;      // Those that no earlier batch needs.
    int64_t portions_loading = 0;  // New portions that are not decoded yet.
    bool ready = false;
    bool is_void = false;  // It is of an earlier order. Later ones may need the portions it brings.
    std::shared_ptr<Batch> batch;
    std::exception_ptr error;
  };

  struct Load {
    PlannedPortion planned;
    Slot* slot = nullptr;  // The first batch that needs the portion.
    std::unique_ptr<Fetched> fetched;
  };

  // Planning ahead costs a little memory for each row, and finds the next portions to load.
  static constexpr int64_t kMostRowsAhead = 32'768;
  static constexpr int64_t kRowsPlannedAtOnce = 512;
  static constexpr int kDiskFetchers = 8;

  [[nodiscard]] bool front_ready() const REQUIRES(mutex_) {
    return !slots_.empty() && slots_.front().ready;
  }
  void drop_void() REQUIRES(mutex_) {
    for (; front_ready() && slots_.front().is_void; --claimed_) slots_.pop_front();
  }
  [[nodiscard]] bool ended() const REQUIRES(mutex_) {
    return closed_ || (all_planned_ && slots_.empty());
  }

  [[nodiscard]] bool can_plan() const REQUIRES(mutex_) {
    if (planning_ || steerers_ > 0 || all_planned_ || stuck_at_ == packs_done_) return false;
    if (claimed_ == std::ssize(slots_)) return true;
    if (rows_ahead_ >= kMostRowsAhead) return false;
    // Enough to keep every thread busy, and for a remote store enough to outlast a slow request.
    const int64_t portions = std::max(4, 2 * std::max(workers_, fetches_apart() ? fetchers_ : 0));
    return portions_ahead_ - slots_[claimed_].new_portions < portions ||
           (remote_ && rows_ahead_ < appetite_.rows());
  }

  // Batches are claimed in order, so the portions that came with earlier ones are loaded too.
  [[nodiscard]] bool can_pack() const REQUIRES(mutex_) {
    return claimed_ < std::min(std::ssize(slots_), budget_.batches_ahead) &&
           slots_[claimed_].portions_loading == 0;
  }

  [[nodiscard]] bool fetches_apart() const REQUIRES(mutex_) {
    return remote_ || (fetchers_ > 0 && coldness_.is_cold());
  }

  // A fetch may wait for the scratch that fetchers hold, which only a free worker can give back.
  [[nodiscard]] bool can_load() const REQUIRES(mutex_) {
    return !to_decode_.empty() || (!to_fetch_.empty() && !fetches_apart() && fetching_apart_ == 0);
  }

  void work() {
    const Lock lock(mutex_);
    while (!closed_) {
      if (can_plan()) {
        plan();
      } else if (can_pack()) {
        pack();
      } else if (can_load()) {
        load();
      } else {
        ++idle_workers_;
        work_ready_.wait(mutex_);
        --idle_workers_;
      }
    }
  }

  // Runs a job that has been claimed, and wakes another worker if there is more to do.
  void unlocked(const auto& job) REQUIRES(mutex_) {
    const bool wake = idle_workers_ > 0 && (can_plan() || can_pack() || can_load());
    mutex_.unlock();
    if (wake) work_ready_.notify_one();
    job();
    mutex_.lock();
  }

  void plan() REQUIRES(mutex_) {
    planning_ = true;
    const int64_t packs_done = packs_done_;
    const bool urgent = packing_ == 0 && claimed_ == std::ssize(slots_);
    std::vector<Slot> slots;
    bool stuck = false;
    unlocked([&] {
      try {
        for (int64_t rows = 0; rows < kRowsPlannedAtOnce && !planner_->finished();) {
          auto planned = planner_->next(urgent && slots.empty());
          stuck = !planned;
          if (stuck) break;
          rows += std::ssize(planned->plan.rows);
          slots.push_back({.planned = std::move(*planned)});
          if (!slots.back().planned.to_load.empty()) break;
        }
      } catch (...) {
        slots.push_back({.error = std::current_exception()});
      }
    });
    planning_ = false;
    if (stuck) stuck_at_ = packs_done;
    has_failed_ = !slots.empty() && slots.back().error;
    all_planned_ = planner_->finished() || has_failed_;
    if (steerers_ > 0) plan_done_.notify_all();
    for (Slot& planned : slots) enqueue(std::move(planned));
  }

  void enqueue(Slot&& planned) REQUIRES(mutex_) {
    Slot& slot = slots_.emplace_back(std::move(planned));
    slot.new_portions = slot.portions_loading = std::ssize(slot.planned.to_load);
    portions_ahead_ += slot.new_portions;
    slot.step = slot.planned.plan.step;
    slot.rows = std::ssize(slot.planned.plan.rows);
    rows_ahead_ += slot.rows;
    for (auto& portion : std::exchange(slot.planned.to_load, {})) {
      to_fetch_.push_back({std::move(portion), &slot});
      if (fetches_apart()) fetch_ready_.notify_one();
    }
  }

  // Takes several batches at once, so that the consumer is woken once for all of them.
  void pack() REQUIRES(mutex_) {
    std::vector<Slot*> slots;
    while (can_pack() && std::ssize(slots) <= budget_.batches_ahead / 4) {
      Slot& slot = slots_[claimed_++];
      portions_ahead_ -= slot.new_portions;
      rows_ahead_ -= slot.rows;
      if (slot.is_void) slot = {.ready = true, .is_void = true};
      if (!slot.is_void) slots.push_back(&slot);
    }
    drop_void();
    ++packing_;
    unlocked([&] {
      const Stopwatch stopwatch(*workspace_.meter, Activity::kPack);
      for (Slot* slot : slots) pack(*slot);
    });
    --packing_;
    ++packs_done_;
    for (Slot* slot : slots) slot->ready = true;
    drop_void();
    if (front_ready() || ended()) batch_ready_.notify_all();
  }

  void pack(Slot& slot) {
    if (slot.error) return;
    PlannedBatch planned = std::move(slot.planned);
    try {
      for (size_t i = 0; i < planned.lots.size(); ++i) {
        if (planned.lots[i]->error) std::rethrow_exception(planned.lots[i]->error);
        planned.plan.spans[i].contents = planned.lots[i]->contents.get();
      }
      slot.batch = packer_->pack(planned.plan, workspace_);
    } catch (...) {
      slot.error = std::current_exception();
    }
  }

  void load() REQUIRES(mutex_) {
    const bool is_fetched = !to_decode_.empty();
    std::deque<Load>& loads = is_fetched ? to_decode_ : to_fetch_;
    Load job = std::move(loads.front());
    loads.pop_front();
    bool slept = false;
    unlocked([&] {
      if (!is_fetched) slept = Coldness::sleeps_in([&] { fetch(job); });
      decode(job);
      job.planned = {};
    });
    --job.slot->portions_loading;
    if (is_fetched) return;
    coldness_.add(slept);
    if (!coldness_.is_cold() || closed_) return;
    try {
      start_fetchers(kDiskFetchers);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): workers can fetch.
    }
    fetch_ready_.notify_all();
  }

  void start_fetchers(int count) REQUIRES(mutex_) {
    for (; fetchers_ < count; ++fetchers_) threads_.emplace_back([this] { fetch_apart(); });
  }

  void fetch_apart() {
    const Lock lock(mutex_);
    while (true) {
      fetch_ready_.wait(mutex_, [&]() REQUIRES(mutex_) {
        return closed_ || (fetches_apart() && !to_fetch_.empty());
      });
      if (closed_) return;
      Load job = std::move(to_fetch_.front());
      to_fetch_.pop_front();
      ++fetching_apart_;
      mutex_.unlock();
      const bool slept = Coldness::sleeps_in([&] { fetch(job); });
      mutex_.lock();
      --fetching_apart_;
      coldness_.add(slept);
      to_decode_.push_back(std::move(job));
      work_ready_.notify_one();
    }
  }

  void fetch(Load& job) try {
    job.fetched = packer_->fetch(*job.planned.portion, workspace_);
  } catch (...) {
    for (const auto& lot : job.planned.lots) lot->error = std::current_exception();
  }

  void decode(Load& job) try {
    const std::unique_ptr<Fetched> fetched = std::move(job.fetched);
    if (!fetched) return;
    auto lot = job.planned.lots.begin();
    for (auto& contents : fetched->decode(workspace_)) {
      (*lot)->charge(contents->bytes);
      (*lot++)->contents = std::move(contents);
    }
  } catch (...) {
    for (const auto& lot : job.planned.lots) lot->error = std::current_exception();
  }

  std::shared_ptr<const Order> order_;
  const std::shared_ptr<const Packer> packer_;
  const Budget budget_;
  const int workers_;
  const bool remote_;
  std::stop_source stop_;
  Workspace workspace_;
  std::unique_ptr<Planner> planner_;  // Used by whoever has set `planning_`.

  Mutex closing_;
  Mutex mutex_;
  Condition work_ready_;
  Condition fetch_ready_;
  Condition batch_ready_;
  Condition plan_done_;
  std::deque<Slot> slots_ GUARDED_BY(mutex_);  // A slot that is being packed is its packer's alone.
  std::deque<Load> to_fetch_ GUARDED_BY(mutex_);
  std::deque<Load> to_decode_ GUARDED_BY(mutex_);
  int64_t claimed_ GUARDED_BY(mutex_) = 0;         // Slots packed or being packed.
  int64_t portions_ahead_ GUARDED_BY(mutex_) = 0;  // The new portions of the slots not yet claimed.
  int64_t rows_ahead_ GUARDED_BY(mutex_) = 0;
  int64_t packs_done_ GUARDED_BY(mutex_) = 0;
  // `packs_done_` when the planner last ran out of memory. Only packing frees any.
  int64_t stuck_at_ GUARDED_BY(mutex_) = -1;
  Appetite appetite_ GUARDED_BY(mutex_);
  Coldness coldness_ GUARDED_BY(mutex_);
  int fetchers_ GUARDED_BY(mutex_) = 0;
  int fetching_apart_ GUARDED_BY(mutex_) = 0;
  int packing_ GUARDED_BY(mutex_) = 0;
  int idle_workers_ GUARDED_BY(mutex_) = 0;
  int steerers_ GUARDED_BY(mutex_) = 0;
  bool has_failed_ GUARDED_BY(mutex_) = false;
  bool planning_ GUARDED_BY(mutex_) = false;
  bool all_planned_ GUARDED_BY(mutex_);
  bool closed_ GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_ GUARDED_BY(mutex_);
};

Prefetcher::Prefetcher(std::shared_ptr<const Order> order, std::shared_ptr<const Packer> packer,
                       const Share& share, Resources resources, std::shared_ptr<Meter> meter)
    : meter_(std::move(meter)),
      pipeline_(std::make_unique<Pipeline>(std::move(order), std::move(packer), share, resources,
                                           meter_)) {
  pipeline_->start();
}

Prefetcher::~Prefetcher() {
  if (inherited()) std::ignore = pipeline_.release();
}

bool Prefetcher::wait(std::chrono::milliseconds patience) {
  const Stopwatch stopwatch(*meter_, Activity::kWait);
  return pipeline_->wait(patience);
}

std::shared_ptr<Batch> Prefetcher::pop() {
  std::shared_ptr<Batch> batch = pipeline_->pop();
  if (batch) batch->count(*meter_);
  return batch;
}

bool Prefetcher::steer(std::shared_ptr<const Order> order, Range steps) {
  return pipeline_->steer(std::move(order), steps);
}

void Prefetcher::close() {
  if (!inherited()) pipeline_->close();
}

int64_t Prefetcher::resident_bytes() const { return inherited() ? 0 : pipeline_->resident_bytes(); }

}  // namespace tokenlane
