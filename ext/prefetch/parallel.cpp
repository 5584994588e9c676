#include "prefetch/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace tokenlane {

void run_parallel(int64_t count, int threads, const Watcher& watcher,
                  const std::function<void(int64_t, Workspace&)>& job) {
  std::stop_source stop;
  Workspace workspace(stop.get_token());
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::mutex mutex;
  std::condition_variable ended;
  std::exception_ptr error;
  const int64_t workers = std::min<int64_t>(threads, count);
  int64_t running = workers;

  const auto work = [&] {
    try {
      for (int64_t i = next++; i < count && !stop.stop_requested(); i = next++, ++done) {
        job(i, workspace);
      }
    } catch (...) {
      // Only the first to ask for a stop has a cause of its own.
      if (stop.request_stop()) error = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    if (--running == 0) ended.notify_one();
  };
  const auto all_ended = [&] {
    std::unique_lock lock(mutex);
    return ended.wait_for(lock, std::chrono::milliseconds(50), [&] { return running == 0; });
  };

  std::vector<std::jthread> pool;
  try {
    for (int64_t i = 0; i < workers; ++i) pool.emplace_back(work);
    while (!all_ended()) watcher(done);
  } catch (...) {
    stop.request_stop();
    throw;
  }
  pool.clear();
  if (error) std::rethrow_exception(error);
}

}  // namespace tokenlane
