#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "support/mutex.h"

namespace tokenlane {
namespace {

// A std::latch whose wait has a time limit.
class Countdown {
 public:
  explicit Countdown(int64_t count) : count_(count) {}

  void count_down() {
    const Lock lock(mutex_);
    if (--count_ == 0) zero_.notify_one();
  }

  bool wait_for(std::chrono::milliseconds patience) {
    const Lock lock(mutex_);
    return zero_.wait_for(mutex_, patience, [&]() REQUIRES(mutex_) { return count_ == 0; });
  }

 private:
  Mutex mutex_;
  Condition zero_;
  int64_t count_ GUARDED_BY(mutex_);
};

}  // namespace

void run_parallel(int64_t count, int threads, const Watcher& watcher,
                  const std::function<void(int64_t, Workspace&)>& job) {
  std::stop_source stop;
  Workspace workspace(stop.get_token());
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::exception_ptr error;
  const int64_t workers = std::min<int64_t>(threads, count);
  Countdown running(workers);

  const auto work = [&] {
    try {
      for (int64_t i = next++; i < count && !stop.stop_requested(); i = next++, ++done) {
        job(i, workspace);
      }
    } catch (...) {
      // Only the first to ask for a stop has a cause of its own.
      if (stop.request_stop()) error = std::current_exception();
    }
    running.count_down();
  };

  std::vector<std::jthread> pool;
  try {
    for (int64_t i = 0; i < workers; ++i) pool.emplace_back(work);
    while (!running.wait_for(std::chrono::milliseconds(50))) watcher(done);
  } catch (...) {
    stop.request_stop();
    throw;
  }
  pool.clear();
  if (error) std::rethrow_exception(error);
}

}  // namespace tokenlane
