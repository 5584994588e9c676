#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include "prefetch/order.h"

namespace tokenlane {

struct Resources {
  int threads = 1;
  int64_t memory_budget = 0;
};

// Builds one rank's batches ahead of the training step and hands them out in order.
//
// Any thread may call any method, and workers never touch Python. In a forked child it has no
// threads: there it may only be closed or destroyed, and both do nothing.
class Prefetcher {
 public:
  Prefetcher(std::shared_ptr<const Order> order, std::shared_ptr<const Packer> packer,
             const Share& share, Resources resources, std::shared_ptr<Meter> meter);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  // Whether pop() has an answer, at the latest after `patience`.
  [[nodiscard]] bool wait(std::chrono::milliseconds patience);

  // The next batch, or null if it is not ready. A failed read is thrown in place of the batch that
  // needed it, at every call. Throws Cancelled after close() and after the share's last step.
  [[nodiscard]] std::shared_ptr<Batch> pop();

  // Goes on with an order that differs only in its weights, and keeps all that it has read. `steps`
  // begin with the next. False if it has met an error, and must be replaced.
  [[nodiscard]] bool steer(std::shared_ptr<const Order> order, Range steps);

  // Cancels reads, joins the threads and frees the memory. Batches handed out stay valid.
  void close();

  [[nodiscard]] bool inherited() const { return generation_ != fork_generation(); }
  [[nodiscard]] int64_t resident_bytes() const;
  [[nodiscard]] Meter& meter() const { return *meter_; }

 private:
  class Pipeline;

  uint64_t generation_ = fork_generation();
  std::shared_ptr<Meter> meter_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace tokenlane
