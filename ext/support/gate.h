#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>

#include "support/errors.h"
#include "support/mutex.h"

namespace tokenlane {

// Lets holders in while their amounts fit under a limit. One that would never fit gets in alone, so
// nobody waits for ever, provided that no thread asks for a permit while it holds one.
class Gate {
  struct Leave {
    int64_t amount;
    void operator()(Gate* gate) const {
      const Lock lock(gate->mutex_);
      gate->inside_ -= amount;
      gate->room_.notify_all();
    }
  };

 public:
  using Permit = std::unique_ptr<Gate, Leave>;

  explicit Gate(int64_t limit = 1) : limit_(limit) {}

  // Waits for room. Throws Cancelled if `stop` is requested first.
  [[nodiscard]] Permit enter(int64_t amount, const std::stop_token& stop) {
    const Lock lock(mutex_);
    const auto fits = [&]() REQUIRES(mutex_) { return inside_ == 0 || inside_ + amount <= limit_; };
    if (!room_.wait(mutex_, stop, fits)) throw Cancelled();
    inside_ += amount;
    return {this, {amount}};
  }

 private:
  Mutex mutex_;
  Condition room_;
  int64_t limit_;
  int64_t inside_ GUARDED_BY(mutex_) = 0;
};

}  // namespace tokenlane
