#include "store/remote/hedged_store.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "support/errors.h"
#include "support/mutex.h"
#include "support/process.h"

namespace tokenlane {
namespace {

// How long reads have taken lately, and how many second requests they have earned.
class ReadTimes {
 public:
  using Seconds = std::chrono::duration<double>;

  Seconds patience(double bytes) {
    const Lock lock(mutex_);
    return std::max(kLeastPatience,
                    kTimesTheUsual * usual_time_ * std::max(1.0, bytes / usual_bytes_));
  }

  void note(double bytes, Seconds time) {
    const Lock lock(mutex_);
    reads_ = std::min(reads_ + 1, kReadsRecalled);
    const double weight = 1.0 / reads_;
    usual_time_ += weight * (time - usual_time_);
    usual_bytes_ += weight * (bytes - usual_bytes_);
    credit_ = std::min(credit_ + 1, kMostCredit);
  }

  bool may_hedge() {
    const Lock lock(mutex_);
    if (credit_ < kReadsAHedge) return false;
    credit_ -= kReadsAHedge;
    return true;
  }

 private:
  static constexpr Seconds kLeastPatience{0.2};
  static constexpr double kTimesTheUsual = 4;
  static constexpr int kReadsRecalled = 32;
  static constexpr int kReadsAHedge = 10;
  static constexpr int kMostCredit = 16 * kReadsAHedge;

  Mutex mutex_;
  Seconds usual_time_ GUARDED_BY(mutex_){0.25};
  double usual_bytes_ GUARDED_BY(mutex_) = 1e6;
  int reads_ GUARDED_BY(mutex_) = 0;
  int credit_ GUARDED_BY(mutex_) = 0;
};

class HedgedStore final : public Store {
 public:
  explicit HedgedStore(std::unique_ptr<Store> store) : store_(std::move(store)) {}

  std::optional<Entry> find(const std::string& path, const std::stop_token& stop) override {
    return store_->find(path, stop);
  }
  std::vector<Entry> list(const std::string& folder, bool deep,
                          const std::stop_token& stop) override {
    return store_->list(folder, deep, stop);
  }
  [[nodiscard]] int requests_in_flight() const override { return store_->requests_in_flight(); }

  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& stop) override {
    ReadTimes& times = times_.get();
    const auto bytes = static_cast<double>(into.size());
    const auto start = std::chrono::steady_clock::now();
    std::stop_source first;
    const std::stop_callback relay(stop, [&] { first.request_stop(); });
    std::vector<uint8_t> spare;  // Filled if the second request won.
    std::jthread second([&](const std::stop_token& needless) {
      sleep_for(times.patience(bytes), needless);
      if (needless.stop_requested() || !times.may_hedge()) return;
      try {
        std::vector<uint8_t> read(into.size());
        store_->read(file, offset, read, needless);
        spare = std::move(read);
        first.request_stop();
      } catch (...) {  // NOLINT(bugprone-empty-catch): the first request tells of what lasts.
      }
    });
    try {
      store_->read(file, offset, into, first.get_token());
    } catch (const Cancelled&) {
      second.request_stop();
      second.join();
      if (spare.empty()) throw;
      std::ranges::copy(spare, into.begin());
    }
    times.note(bytes, std::chrono::steady_clock::now() - start);
  }

 private:
  std::unique_ptr<Store> store_;
  PerProcess<ReadTimes> times_;
};

}  // namespace

std::unique_ptr<Store> hedged(std::unique_ptr<Store> store) {
  return std::make_unique<HedgedStore>(std::move(store));
}

}  // namespace tokenlane
