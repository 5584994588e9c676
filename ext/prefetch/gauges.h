// What the prefetcher learns as it runs. The caller guards each with its lock.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>

namespace tokenlane {

// About how many rows the consumer has taken in the last ten seconds.
class Appetite {
 public:
  void add(int64_t rows) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> since = now - last_;
    rows_ = (rows_ * std::exp(-since.count() / kSeconds)) + static_cast<double>(rows);
    last_ = now;
  }
  [[nodiscard]] int64_t rows() const { return static_cast<int64_t>(rows_); }

 private:
  static constexpr double kSeconds = 10;

  double rows_ = 0;
  std::chrono::steady_clock::time_point last_;
};

// Whether most of the last fetches went to sleep, as they do for a file that is not cached.
class Coldness {
 public:
  // Runs a fetch, and returns whether its thread slept.
  static bool sleeps_in(const auto& fetch) {
    const int64_t before = sleeps();
    fetch();
    return sleeps() > before;
  }

  void add(bool slept) { lead_ = std::clamp(lead_ + (slept ? 1 : -1), 0, kMostLead); }
  [[nodiscard]] bool is_cold() const { return lead_ >= kColdLead; }

 private:
  static constexpr int kColdLead = 4;
  static constexpr int kMostLead = 16;

  static int64_t sleeps() {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  }

  int lead_ = 0;
};

}  // namespace tokenlane
