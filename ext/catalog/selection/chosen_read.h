// Reading a range of what is chosen of a chunk, through the reader of its format.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "catalog/reader.h"
#include "catalog/selection/runs.h"

namespace tokenlane {

// Is asked about a chunk's rows in storage order.
class RunCursor {
 public:
  explicit RunCursor(std::span<const Run> runs) : runs_(runs) {}

  // What is chosen of some stored tokens of one row. Its size is never negative.
  Range chosen_of(Range tokens) {
    while (!runs_.empty() && runs_.front().stored_tokens().end <= tokens.begin) {
      runs_ = runs_.subspan(1);
    }
    const Range chosen = runs_.empty() ? Range{} : tokens.within(runs_.front().stored_tokens());
    return chosen.empty() ? Range{tokens.begin, tokens.begin} : chosen;
  }

 private:
  std::span<const Run> runs_;
};

// Goes through some runs, in storage order. They are decoded as it goes, since a run is many times
// as large as its encoding.
using OnRun = std::function<void(const Run&)>;
using EachRun = std::function<void(const OnRun&)>;

// The least stored range that holds all that some runs have of a range of the chosen.
Range stored_range(std::span<const Run> runs, Axis axis, Range chosen);

// The request has the stored chunk, but its range counts the chosen; `each_run` has those in it.
// However far apart they lie, only a few million tokens are in memory at once.
std::unique_ptr<PendingRead<Slice>> read_chosen(Store& store, const ChunkCache& cache,
                                                const SliceRequest& request, EachRun each_run,
                                                Workspace& workspace);

}  // namespace tokenlane
