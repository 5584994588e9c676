#include "catalog/selection/chosen_read.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tokenlane {
namespace {

// Half of it makes a usual block, with room to spare.
constexpr int64_t kMostTokensAtOnce = small_in_tests(5 * kMiB);
// A gap of about a page costs less to read through than to start again after.
constexpr int64_t kLongestGap = small_in_tests(kMiB);
// Each takes some bytes of its own while it is decoded, however short it is.
constexpr int64_t kMostDocumentsAtOnce = small_in_tests(128 * kKiB);

// Whether to read `next` with the runs from `first` to `last`.
bool is_near(const Run& first, const Run& last, const Run& next) {
  // The first may be long, but only its end can be wanted with the next.
  const int64_t begin = std::max(first.stored.tokens, first.stored_tokens().end - kLongestGap);
  return next.stored.tokens - last.stored_tokens().end <= kLongestGap &&
         next.stored_tokens().end - begin <= kMostTokensAtOnce &&
         next.stored.documents - first.stored.documents <= kMostDocumentsAtOnce;
}

class ChosenRead final : public PendingRead<Slice> {
 public:
  ChosenRead(Store& store, const ChunkCache& cache, const SliceRequest& request, EachRun each_run,
             Workspace& workspace)
      : request_(request), each_run_(std::move(each_run)) {
    std::vector<std::array<Run, 2>> groups;  // The first and the last run of each read.
    int64_t count = 0;
    each_run_([&](const Run& run) {
      if (groups.empty() || !is_near(groups.back()[0], groups.back()[1], run)) {
        groups.push_back({run});
        count = 0;
      }
      groups.back()[1] = run;
      most_runs_ = std::max(most_runs_, ++count);
    });
    const Chunk& chunk = request.chunk.chunk();
    const int64_t stored_bytes =
        (chunk.tokens * request.chunk.column().width * (chunk.is(Chunk::kNarrow) ? 2 : 4)) +
        (chunk.documents * int64_t{2 * sizeof(Pieces::Entry)});
    for (const auto& ends : groups) {
      SliceRequest stored = request;
      stored.range = stored_range(ends, request.axis, request.range);
      stored.wanted = {};
      reads_.push_back(stored.chunk.reader().read_tokens(store, cache, stored, workspace));
      most_bytes_ = std::max(
          most_bytes_,
          reads_.back()->fetched_bytes() + reads_.back()->decoding_bytes() +
              scale(stored_bytes, stored.range.size(), along(stored.axis, stored.chunk.end())));
    }
    most_bytes_ += most_runs_ * int64_t{sizeof(Run) + (2 * sizeof(Range))};
  }

  [[nodiscard]] int64_t fetched_bytes() const override { return most_bytes_; }
  [[nodiscard]] int64_t decoding_bytes() const override { return 0; }

  // All but the last read are decoded here too, so that their bytes can go.
  void fetch(Workspace& workspace) override {
    runs_.reserve(most_runs_);
    auto read = reads_.begin();
    each_run_([&](const Run& run) {
      if (!runs_.empty() && !is_near(runs_.front(), runs_.back(), run)) {
        (*read)->fetch(workspace);
        keep_chosen(std::exchange(*read++, nullptr)->decode(workspace), workspace);
        runs_.clear();
      }
      runs_.push_back(run);
    });
    if (read != reads_.end()) (*read)->fetch(workspace);
  }

  Slice decode(Workspace& workspace) override {
    if (reads_.empty()) return {};
    keep_chosen(std::exchange(reads_.back(), nullptr)->decode(workspace), workspace);
    if (request_.axis == Axis::kTokensAndEos) {
      slice_.pieces.with_eos = request_.range.size() - slice_.pieces.tokens();
    }
    runs_ = LargeVector<Run>();
    slice_.values = kept_.join(*workspace.pool);
    return std::move(slice_);
  }

 private:
  void keep_chosen(Slice stored, Workspace& workspace) {
    const Stopwatch stopwatch(*workspace.meter, Activity::kDecode);
    if (kept_.empty()) note_start(stored);
    RunCursor cursor(runs_);
    LargeVector<Range> copies;
    int64_t count = 0;
    const int64_t before = slice_.pieces.tokens();
    for (int64_t i = 0; i < stored.pieces.size(); ++i) {
      const Piece piece = stored.pieces[i];
      const int64_t begin = stored.before.tokens + piece.first_value;
      const Range chosen = cursor.chosen_of({begin, begin + piece.tokens});
      // The range starts in a chosen document, even if only at its added EOS.
      if (chosen.empty() && slice_.pieces.size() > 0) continue;
      count += chosen.size();
      if (before + count > kMaxSliceTokens) throw too_many_tokens(request_.chunk, before + count);
      slice_.pieces.entries.push_back({static_cast<int32_t>(before + count), piece.row});
      if (copies.empty() || copies.back().end != chosen.begin) copies.push_back(chosen);
      copies.back().end = chosen.end;
    }
    if (count < stored.pieces.tokens()) {
      const int64_t item_bytes = stored.values.item_bytes();
      Buffer smaller = workspace.pool->take(count * item_bytes);
      uint8_t* out = smaller.data();
      for (const Range copy : copies) {
        out = std::copy_n(stored.values.at(copy.begin - stored.before.tokens),
                          copy.size() * item_bytes, out);
      }
      stored.values.buffer = std::move(smaller);
    }
    kept_.add(std::move(stored.values), count);
  }

  void note_start(const Slice& stored) {
    const Run& run = runs_.front();
    const int64_t tokens = std::max<int64_t>(stored.before.tokens - run.stored.tokens, 0);
    // In the run's first document, that leaves out any padding.
    slice_.pieces.first_start = std::min(stored.pieces.first_start, tokens);
    slice_.before = {
        .tokens = run.chosen.tokens + tokens,
        .documents = run.chosen.documents + stored.before.documents - run.stored.documents};
  }

  SliceRequest request_;
  EachRun each_run_;
  int64_t most_runs_ = 0;
  LargeVector<Run> runs_;  // Those of one read, from fetch() on, when the budget counts them.
  std::vector<std::unique_ptr<PendingRead<Slice>>> reads_;
  int64_t most_bytes_ = 0;
  ValuesJoiner kept_;
  Slice slice_;
};

}  // namespace

Range stored_range(std::span<const Run> runs, Axis axis, Range chosen) {
  const auto stored = [&](const Run& run, int64_t at) {
    return run.stored.on(axis) +
           std::clamp<int64_t>(at - run.chosen.on(axis), 0, run.size.on(axis));
  };
  return {stored(runs.front(), chosen.begin), stored(runs.back(), chosen.end)};
}

std::unique_ptr<PendingRead<Slice>> read_chosen(Store& store, const ChunkCache& cache,
                                                const SliceRequest& request, EachRun each_run,
                                                Workspace& workspace) {
  return std::make_unique<ChosenRead>(store, cache, request, std::move(each_run), workspace);
}

}  // namespace tokenlane
