// A mutex whose use the compiler checks. Clang's -Wthread-safety, which `make lint` and the
// sanitizer builds turn on, refuses code that touches a GUARDED_BY member without its lock.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>

#ifdef __clang__
#define TOKENLANE_LOCKING(rule) __attribute__((rule))
#else
#define TOKENLANE_LOCKING(rule)
#endif

// On a member: the mutex that must be held to touch it.
#define GUARDED_BY(mutex) TOKENLANE_LOCKING(guarded_by(mutex))
// On a function: the mutex that its caller must hold.
#define REQUIRES(mutex) TOKENLANE_LOCKING(requires_capability(mutex))

namespace tokenlane {

class TOKENLANE_LOCKING(capability("mutex")) Mutex {
 public:
  void lock() TOKENLANE_LOCKING(acquire_capability()) { inner_.lock(); }
  void unlock() TOKENLANE_LOCKING(release_capability()) { inner_.unlock(); }

 private:
  std::mutex inner_;
};

// Holds a mutex for its scope.
class TOKENLANE_LOCKING(scoped_lockable) Lock {
 public:
  explicit Lock(Mutex& mutex) TOKENLANE_LOCKING(acquire_capability(mutex)) : mutex_(mutex) {
    mutex_.lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() TOKENLANE_LOCKING(release_capability()) { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

// Waits on a Mutex that the caller holds.
using Condition = std::condition_variable_any;

// Sleeps for `length`, or until `stop` is requested.
inline void sleep_for(std::chrono::duration<double> length, const std::stop_token& stop) {
  Mutex mutex;
  const Lock lock(mutex);
  Condition().wait_for(mutex, stop, length, [] { return false; });
}

}  // namespace tokenlane
