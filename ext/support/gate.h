#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <stop_token>

#include "support/errors.h"

namespace tokenlane {

// Lets holders in while their amounts fit under a limit. One that would never fit gets in alone, so
// nobody waits for ever, provided that no thread asks for a pass while it holds one.
class Gate {
  struct Leave {
    int64_t amount;
    void operator()(Gate* gate) const {
      const std::scoped_lock lock(gate->mutex_);
      gate->inside_ -= amount;
      gate->room_.notify_all();
    }
  };

 public:
  using Pass = std::unique_ptr<Gate, Leave>;

  explicit Gate(int64_t limit = 1) : limit_(limit) {}

  // Waits for room. Throws Cancelled if `stop` is requested first.
  [[nodiscard]] Pass enter(int64_t amount, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!room_.wait(lock, stop, [&] { return inside_ == 0 || inside_ + amount <= limit_; })) {
      throw Cancelled();
    }
    inside_ += amount;
    return {this, {amount}};
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any room_;
  int64_t limit_;
  int64_t inside_ = 0;
};

}  // namespace tokenlane
