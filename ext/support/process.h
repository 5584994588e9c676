// Surviving fork(): a child inherits locks that nobody will release and threads that do not run.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace tokenlane {

// A number that differs between a process and its forked children. Cheaper than getpid().
uint64_t fork_generation();

// One T for each process, made from the arguments of the first get() there. A child never touches
// its parent's, not even to destroy it. Any thread may call get().
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    const Slot* slot = slot_.load();
    if (slot != nullptr && slot->generation == fork_generation()) delete slot;
  }

  T& get(const auto&... arguments) const {
    Slot* slot = slot_.load();
    if (slot != nullptr && slot->generation == fork_generation()) return slot->value;
    auto fresh = std::make_unique<Slot>(arguments...);
    return slot_.compare_exchange_strong(slot, fresh.get()) ? fresh.release()->value : slot->value;
  }

 private:
  struct Slot {
    explicit Slot(const auto&... arguments) : value(arguments...) {}
    uint64_t generation = fork_generation();
    T value;
  };
  mutable std::atomic<Slot*> slot_ = nullptr;
};

}  // namespace tokenlane
