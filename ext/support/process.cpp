#include "support/process.h"

#include <pthread.h>

namespace tokenlane {

uint64_t fork_generation() {
  static std::atomic<uint64_t> generation = 0;
  [[maybe_unused]] static const int kWatching =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

}  // namespace tokenlane
