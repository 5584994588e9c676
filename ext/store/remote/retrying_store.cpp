#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <random>
#include <tuple>
#include <utility>

#include "store/remote/driver.h"
#include "store/remote/hedged_store.h"
#include "support/errors.h"
#include "support/gate.h"
#include "support/mutex.h"
#include "support/parallel.h"
#include "support/process.h"

namespace tokenlane {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough for a hiccup, and short enough that a mistake shows while the user is looking.
constexpr Seconds kBriefly{2};
// A provider may give new keys each time that it is asked, none of which helps.
constexpr int kMostCures = 3;
// So many of the waits that a server asks for come on top of `retry_seconds`.
constexpr int kHoldsForgiven = 3;
// A request that is held up for this long is told of, and then a store is silent for a while.
constexpr Seconds kWorthTelling{10};
constexpr std::chrono::minutes kBetweenTellings{1};

// The pauses in one run of failures: each a random share of a limit that doubles, so that ranks
// which failed together do not come back together.
class Backoff {
 public:
  [[nodiscard]] Seconds elapsed() const { return Clock::now() - start_; }

  void pause(Seconds patience, const std::stop_token& stop) {
    std::random_device random;
    const double share = std::uniform_real_distribution(0.25, 1.0)(random);
    sleep_for(std::min(limit_ * share, patience - elapsed()), stop);
    limit_ = std::min(2 * limit_, Seconds(5));
  }

 private:
  Clock::time_point start_ = Clock::now();
  Seconds limit_{0.05};
};

class RetryingStore final : public Store {
 public:
  RetryingStore(std::unique_ptr<Driver> driver, RemoteOptions options, Traffic& traffic)
      : driver_(std::move(driver)), options_(options), traffic_(traffic) {}

  std::optional<Entry> find(const std::string& path, const std::stop_token& stop) override {
    std::optional<Entry> entry;
    std::string cursor;
    std::string reached;
    const auto attempt = [&] { entry = driver_->find(path, cursor, stop); };
    persist(path, "find it", stop, attempt,
            [&] { return std::exchange(reached, cursor) != cursor; });
    return entry;
  }

  std::vector<Entry> list(const std::string& folder, bool deep,
                          const std::stop_token& stop) override {
    std::vector<Entry> entries;
    Driver::Page page;
    do {
      const std::string cursor = page.next;
      persist(folder, "list it", stop, [&] { page = driver_->list(folder, deep, cursor, stop); });
      std::ranges::move(page.entries, std::back_inserter(entries));
    } while (!page.next.empty());
    examine_bare_names(entries, stop);
    return entries;
  }

  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& stop) override {
    Download download(file, offset, into);
    int64_t counted = offset;
    const auto count_progress = [&] {
      traffic_.bytes_read += download.first() - counted;
      return std::exchange(counted, download.first()) < download.first();
    };
    const auto attempt = [&] {
      driver_->read(download, stop);
      download.check_whole();
    };
    persist(file.path, "read it", stop, attempt, count_progress);
    count_progress();
  }

  [[nodiscard]] int requests_in_flight() const override { return options_.requests_in_flight; }

 private:
  void examine_bare_names(std::vector<Entry>& entries, const std::stop_token& stop) {
    const auto bare =
        std::ranges::partition(entries, [](const Entry& it) { return it.info.size >= 0; });
    const auto watch = [&](int64_t /*done*/) {
      if (stop.stop_requested()) throw Cancelled();
    };
    run_parallel(std::ssize(bare), requests_in_flight(), watch, [&](int64_t i, Workspace& space) {
      const std::string path = bare[i].info.path;
      bare[i] = find(path, space.stop).value_or(Entry{Entry::Kind::kBrokenLink, {.path = path}});
    });
  }

  // Repeats `attempt` until it succeeds. After one that `has_moved` on, the patience starts anew.
  void persist(
      const std::string& path, const char* action, const std::stop_token& stop,
      const std::function<void()>& attempt,
      const std::function<bool()>& has_moved = [] { return false; }) {
    const Gate::Permit permit = in_flight_.get(options_.requests_in_flight).enter(1, stop);
    std::optional<Backoff> backoff;
    auto last_moved = Clock::now();
    for (int cures = 0; wait_until_welcome(stop); ++traffic_.retries) {
      try {
        attempt();
        has_worked_ = true;
        return;
      } catch (const RequestError& failure) {
        if (stop.stop_requested()) break;
        const bool moved = has_moved();
        if (moved) {
          has_worked_ = true;
          last_moved = Clock::now();
        }
        if (moved || !backoff) backoff.emplace();
        if (failure.cured && ++cures <= kMostCures) continue;
        const Seconds patience = patience_with(failure);
        if (backoff->elapsed() >= patience) give_up(path, action, failure, patience);
        if (Clock::now() - last_moved + failure.hold_off >= kWorthTelling) {
          tell(path, action, failure, patience - backoff->elapsed());
        }
        hold_off(failure.hold_off);
        backoff->pause(patience, stop);
      }
    }
    throw Cancelled();
  }

  [[nodiscard]] Seconds patience_with(const RequestError& failure) const {
    if (failure.retry == RequestError::Retry::kNever || options_.retry_time == Seconds()) return {};
    if (failure.retry == RequestError::Retry::kIfItHasWorked && !has_worked_) {
      return std::min(kBriefly, options_.retry_time);
    }
    return options_.retry_time + (kHoldsForgiven * failure.hold_off);
  }

  [[noreturn]] void give_up(const std::string& path, const char* action,
                            const RequestError& failure, Seconds patience) const {
    const bool at_length = patience > Seconds() && patience >= options_.retry_time;
    const std::string after =
        at_length ? text(", still after ", patience.count(), " s of retries (retry_seconds)") : "";
    throw StorageError(
        text(path, ": cannot ", action, ": ", failure.found, after, ". ", failure.advice));
  }

  // Straight to stderr: any rank may be the one that is held up, and Python may not be looking.
  void tell(const std::string& path, const char* action, const RequestError& failure,
            Seconds left) {
    auto due = next_telling_.load();
    const auto now = Clock::now();
    if (now < due || !next_telling_.compare_exchange_strong(due, now + kBetweenTellings)) return;
    const std::string wait =
        failure.hold_off > Seconds()
            ? text("Waiting ", failure.hold_off.count(), " s, as the server asks")
            : text("Retrying for up to ", std::ceil(left.count()), " s more (retry_seconds)");
    const std::string line =
        text("tokenlane: ", path, ": cannot ", action, " yet: ", failure.found, ". ", wait, ".\n");
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
  }

  // A limit on the rate is for all requests, not only for the one that met it.
  void hold_off(Seconds length) {
    const auto end = Clock::now() + std::chrono::duration_cast<Clock::duration>(length);
    if (end > welcome_from_.load()) welcome_from_ = end;
  }

  // False if `stop` is requested.
  bool wait_until_welcome(const std::stop_token& stop) const {
    while (!stop.stop_requested() && Clock::now() < welcome_from_.load()) {
      sleep_for(welcome_from_.load() - Clock::now(), stop);
    }
    return !stop.stop_requested();
  }

  const std::unique_ptr<Driver> driver_;
  const RemoteOptions options_;
  Traffic& traffic_;
  PerProcess<Gate> in_flight_;
  std::atomic<bool> has_worked_ = false;
  std::atomic<Clock::time_point> welcome_from_;
  std::atomic<Clock::time_point> next_telling_;
};

}  // namespace

std::unique_ptr<Store> open_remote_store(std::unique_ptr<Driver> driver,
                                         const StorageOptions& options, Traffic& traffic) {
  return hedged(
      std::make_unique<RetryingStore>(std::move(driver), RemoteOptions(options), traffic));
}

}  // namespace tokenlane
