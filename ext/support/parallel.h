// Slow work before the stream starts, done so that the caller can watch it and give up.
#pragma once

#include <cstdint>
#include <functional>

#include "support/workspace.h"

namespace tokenlane {

// Called on the waiting thread every 50 ms with the number of jobs done. To give up, it throws.
using Watcher = std::function<void(int64_t done)>;

// Runs `job(i)` for each i under `count`, on up to `threads` new threads. An exception from a job
// or from the watcher cancels the rest, and is thrown once every thread has ended.
void run_parallel(int64_t count, int threads, const Watcher& watcher,
                  const std::function<void(int64_t, Workspace&)>& job);

}  // namespace tokenlane
