// support/ has what any folder may use: buffers, locks, errors and counters.
#pragma once

#include <memory>
#include <stop_token>
#include <utility>

#include "support/buffer.h"
#include "support/gate.h"
#include "support/limits.h"
#include "support/meter.h"

namespace tokenlane {

// What the threads of one job share.
struct Workspace {
  Workspace(std::stop_token stop_token, int64_t budget_bytes, int64_t scratch_bytes,
            std::shared_ptr<Meter> shared_meter)
      : stop(std::move(stop_token)),
        pool(std::make_shared<BufferPool>(budget_bytes)),
        scratch(scratch_bytes),
        meter(std::move(shared_meter)) {}

  // For work outside a loader's stream, such as indexing.
  explicit Workspace(std::stop_token stop_token)
      : Workspace(std::move(stop_token), 64 * kMiB, 64 * kMiB, std::make_shared<Meter>()) {}

  ~Workspace() { pool->close(); }

  std::stop_token stop;
  std::shared_ptr<BufferPool> pool;
  Gate scratch;  // In bytes: what is being read and decoded.
  std::shared_ptr<Meter> meter;
};

}  // namespace tokenlane
