#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>

#include "catalog/index.h"
#include "support/gate.h"
#include "support/limits.h"
#include "support/mutex.h"
#include "support/process.h"

namespace tokenlane {

// What readers work out about chunks and would need again, such as where their pages lie. Each
// value is built by one thread while others wait for it. Any thread may call, also after fork().
class ChunkCache {
 public:
  // Once it holds more than `limit_bytes`, it drops everything.
  explicit ChunkCache(int64_t limit_bytes = 40 * kMiB) : limit_bytes_(limit_bytes) {}

  // The chunk's T. It is `build()`, unless one is kept that `suits`. T has a method bytes().
  template <typename T>
  std::shared_ptr<const T> get(const ChunkRef& chunk, const std::stop_token& stop,
                               const std::function<T()>& build,
                               const std::function<bool(const T&)>& suits = {}) const {
    const std::shared_ptr<Slot> slot = slot_of(chunk);
    const Gate::Permit turn = slot->builder.enter(1, stop);
    const auto* kept = std::any_cast<std::shared_ptr<const T>>(&slot->value);
    if (kept != nullptr && (!suits || suits(**kept))) return *kept;
    auto built = std::make_shared<const T>(build());
    slot->value = built;
    charge(built->bytes());
    return built;
  }

  // Whether any thread has asked for the chunk.
  [[nodiscard]] bool knows(const ChunkRef& chunk) const;

 private:
  struct Slot {
    Gate builder;  // Only its holder touches the value.
    std::any value;
  };
  struct Contents {
    Mutex mutex;
    std::map<const Chunk*, std::shared_ptr<Slot>> slots GUARDED_BY(mutex);
    int64_t bytes GUARDED_BY(mutex) = 0;
  };

  [[nodiscard]] std::shared_ptr<Slot> slot_of(const ChunkRef& chunk) const;
  void charge(int64_t bytes) const;

  int64_t limit_bytes_;
  PerProcess<Contents> contents_;
};

}  // namespace tokenlane
