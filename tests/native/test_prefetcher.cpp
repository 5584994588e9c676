// The prefetcher under ThreadSanitizer. Whatever its threads meet, the batches are the same.
#include <doctest/doctest.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <thread>

#include "catalog/survey.h"
#include "kit/arrow_files.h"
#include "kit/loading.h"
#include "support/random.h"
#include "tokens/prepare.h"

namespace tokenlane::kit {
namespace {

using std::chrono::microseconds;
using Batches = std::vector<std::vector<int32_t>>;

struct Trouble {
  int requests_in_flight = 0;
  int64_t longest_wait_us = 0;
  // Of the reads that touch this byte, every one fails, or waits until it is cancelled.
  int64_t bad_byte = -1;
  bool stalls = false;
};

class TroubledStore final : public MemoryStore {
 public:
  TroubledStore(FileBytes bytes, Trouble trouble)
      : MemoryStore(std::move(bytes)), trouble_(trouble) {}

  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& stop) override {
    if (Range{offset, offset + std::ssize(into)}.holds(trouble_.bad_byte)) {
      if (!trouble_.stalls) throw StorageError("a failed read");
      stalled.test_and_set();
      stalled.notify_all();
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait(lock, stop, [] { return false; });
      throw Cancelled();
    }
    std::this_thread::sleep_for(microseconds(Random(Key(offset)).below(trouble_.longest_wait_us)));
    MemoryStore::read(file, offset, into, stop);
  }

  [[nodiscard]] int requests_in_flight() const override { return trouble_.requests_in_flight; }

  std::atomic_flag stalled;

 private:
  Trouble trouble_;
};

class LabelWithKey final : public Transform {
  void apply(const Sequence& sequence) const override {
    std::ranges::fill(sequence.labels, static_cast<int32_t>(sequence.key));
  }
};

constexpr Trouble kLocal{};
constexpr Trouble kColdDisk{.longest_wait_us = 300};
constexpr Trouble kRemote{.requests_in_flight = 5, .longest_wait_us = 300};

std::vector<int32_t> contents_of(const FinishedBatch& batch) {
  std::vector<int32_t> all = batch.boundaries;
  for (const Buffer* buffer : {&batch.tokens, &batch.labels, batch.aligned.data()}) {
    const int32_t* first = buffer->data<int32_t>();
    all.insert(all.end(), first, first + (batch.rows * batch.width));
  }
  return all;
}

// Row groups of several blocks, so that threads share page maps. With `large`, portions and batches
// are big enough for the buffer pool.
struct Job {
  explicit Job(Packing packing = Packing::kConcat, bool large = false)
      : file(write_with_arrow(random_rows(300, large ? 1500 : 60, 70'000),
                              {.rows_a_group = 100,
                               .page_bytes = large ? 20'000 : 500,
                               .dictionary = !large,
                               .columns = 2})),
        settings{.cut = {packing, large ? 20'000 : 500, 7, large ? 2048 : 32},
                 .lanes = 6,
                 .shuffle = true,
                 .epochs = 2,
                 .targets = {.transform = std::make_shared<LabelWithKey>()}} {
    MemoryStore store(file);
    index = index_of(store, settings.cut, kWithLabels);
    Loading alone = start(kLocal, 1);
    while (const auto batch = alone.next()) expected.push_back(contents_of(*batch));
    REQUIRE(expected.size() > 20);
  }

  [[nodiscard]] Loading start(const std::shared_ptr<Store>& store, int threads,
                              int64_t budget) const {
    Settings these = settings;
    these.resources = {threads, budget};
    return {store, index, these};
  }
  [[nodiscard]] Loading start(Trouble trouble, int threads, int64_t budget = 64 * kMiB) const {
    return start(std::make_shared<TroubledStore>(file, trouble), threads, budget);
  }

  // The budget of so many batches. Two is the least that a loader accepts.
  [[nodiscard]] int64_t budget_of(int64_t batches) const {
    return batches * 3 * BufferPool::capacity_for(settings.batch_size * settings.cut.seq_len * 4);
  }

  // Takes batches while there are any, and says how many.
  size_t check_stream(Loading& loading) const {
    size_t taken = 0;
    for (; const auto batch = loading.next(); ++taken) {
      REQUIRE(contents_of(*batch) == expected.at(taken));
    }
    return taken;
  }

  [[nodiscard]] int64_t a_byte_of_the_data() const {
    const Chunk& chunk = index.files[0]->columns[0].chunks[1];
    return chunk.offset + (chunk.stored_bytes / 2);
  }

  FileBytes file;
  Settings settings;
  Index index;
  Batches expected;
};

}  // namespace

TEST_CASE("steering at any step does not change the batches") {
  Job job;
  job.settings.sources = 2;
  for (const Trouble& trouble : {kLocal, kRemote}) {
    for (const int64_t budget : {job.budget_of(3), 64 * kMiB}) {
      Loading steady = job.start(kLocal, 1);
      Loading steered = job.start(trouble, 3, budget);
      for (int64_t step = 0; const auto batch = steady.next(); ++step) {
        for (int64_t times = step % 3; times > 0; --times) REQUIRE(steered.steer(step));
        REQUIRE(contents_of(*steered.next()) == contents_of(*batch));
      }
      CHECK(steered.next() == nullptr);
    }
  }
}

TEST_CASE("threads, budget and a slow store do not change the batches") {
  for (const Packing packing : {Packing::kConcat, Packing::kRows, Packing::kBestFit}) {
    const Job job(packing);
    for (const Trouble& trouble : {kLocal, kColdDisk, kRemote}) {
      for (const auto [threads, batches] : {std::array{2, 2}, {3, 9}, {8, 30}, {4, 10'000}}) {
        INFO(static_cast<int>(packing), " ", trouble.requests_in_flight, " ", threads);
        Loading loading = job.start(trouble, threads, job.budget_of(batches));
        REQUIRE(job.check_stream(loading) == job.expected.size());
      }
    }
  }
}

TEST_CASE("threads share the chunks that are kept") {
  for (const Packing packing : {Packing::kConcat, Packing::kRows, Packing::kBestFit}) {
    Job job(packing);
    job.settings.keeps_chunks = true;
    for (const Trouble& trouble : {kLocal, kColdDisk, kRemote}) {
      for (const int64_t batches : {2, 10'000}) {
        Loading loading = job.start(trouble, 4, job.budget_of(batches));
        REQUIRE(job.check_stream(loading) == job.expected.size());
      }
    }
  }
}

TEST_CASE("a buffer that is used again is never one that somebody holds") {
  const Job job(Packing::kConcat, true);
  for (const int64_t batches : {20, 500}) {
    Loading loading = job.start(kRemote, 4, job.budget_of(batches));
    std::vector<std::shared_ptr<FinishedBatch>> kept;
    while (auto batch = loading.next()) {
      REQUIRE(contents_of(*batch) == job.expected.at(batch->step));
      if (batch->step % 3 == 0) kept.push_back(std::move(batch));
    }
    const std::jthread closer([&] { loading.prefetcher().close(); });
    for (auto& batch : kept) {
      REQUIRE(contents_of(*batch) == job.expected[batch->step]);
      batch = nullptr;
    }
  }
}

TEST_CASE("threads that share a prefetcher get each batch once") {
  const Job job;
  Loading loading = job.start(kRemote, 3, job.budget_of(20));
  Batches found(job.expected.size());
  {
    std::array<std::jthread, 3> consumers;
    for (std::jthread& consumer : consumers) {
      consumer = std::jthread([&] {
        while (const auto batch = loading.next()) {
          CHECK(std::exchange(found[batch->step], contents_of(*batch)).empty());
          CHECK(loading.prefetcher().resident_bytes() >= 0);
          std::ignore = loading.prefetcher().meter().take_notice();
        }
      });
    }
  }
  CHECK(found == job.expected);
}

TEST_CASE("a failed read comes in place of the same batch, after the right ones") {
  Job job;
  job.settings.lanes = 1;
  job.settings.shuffle = false;
  job.expected.clear();
  for (Loading alone = job.start(kLocal, 1); const auto batch = alone.next();) {
    job.expected.push_back(contents_of(*batch));
  }
  MemoryStore store(job.file);
  job.index = index_of(store, job.settings.cut, kWithLabels, true);

  std::optional<size_t> first_failure;
  for (Trouble trouble : {kLocal, kRemote}) {
    trouble.bad_byte = job.a_byte_of_the_data();
    for (const auto [threads, batches] : {std::array{1, 10'000}, {4, 10'000}, {4, 3}}) {
      Loading loading = job.start(trouble, threads, job.budget_of(batches));
      size_t taken = 0;
      const auto take_all = [&] {
        for (; const auto batch = loading.next(); ++taken) {
          REQUIRE(contents_of(*batch) == job.expected.at(taken));
        }
      };
      CHECK_THROWS_AS(take_all(), StorageError);
      CHECK_THROWS_AS(loading.next(), StorageError);
      CHECK(taken > 20);
      CHECK(taken == first_failure.value_or(taken));
      first_failure = taken;
    }
  }
}

TEST_CASE("a read that fails while threads wait for its page map fails them all") {
  const Job job;
  for (Trouble trouble : {kLocal, kRemote}) {
    trouble.bad_byte = job.a_byte_of_the_data();
    Loading loading = job.start(trouble, 6);
    CHECK_THROWS_AS(job.check_stream(loading), StorageError);
  }
}

TEST_CASE("closing in mid-flight, from two other threads, cuts the stream short and no more") {
  const Job job;
  for (int round = 0; round < 40; ++round) {
    Loading loading = job.start(round % 2 == 0 ? kLocal : kRemote, 4, job.budget_of(2 + round));
    const auto close = [&] {
      std::this_thread::sleep_for(microseconds(round * round * 10));
      loading.prefetcher().close();
      CHECK(loading.prefetcher().resident_bytes() == 0);
    };
    const std::array closers{std::jthread(close), std::jthread(close)};
    job.check_stream(loading);
  }
}

TEST_CASE("destroying a prefetcher ends a read that would stall for ever") {
  const Job job;
  for (Trouble trouble : {kLocal, kRemote}) {
    trouble.bad_byte = job.a_byte_of_the_data();
    trouble.stalls = true;
    const auto store = std::make_shared<TroubledStore>(job.file, trouble);
    {
      const Loading loading = job.start(store, 4, 64 * kMiB);
      store->stalled.wait(false);
    }
    CHECK(store.use_count() == 1);
  }
}

TEST_CASE("files are indexed side by side, and a failure stops them all") {
  const Job job(Packing::kBestFit);
  TroubledStore store(job.file, kRemote);
  const std::vector<ListedFile> files(12, {store.info(), readers().front()});
  const Watcher watcher = [](int64_t /*done*/) {};
  const Index index = build_index(store, files, {{}}, {}, watcher);
  for (const auto& file : prepare_index(store, index, job.settings.cut, true, watcher).files) {
    CHECK(file->bins == job.index.files[0]->bins);
  }
  TroubledStore failing(job.file, {.bad_byte = job.a_byte_of_the_data()});
  CHECK_THROWS_AS(prepare_index(failing, index, job.settings.cut, true, watcher), StorageError);
}

}  // namespace tokenlane::kit
