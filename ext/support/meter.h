// What a loader has to tell its user: counts, times and warnings. Any thread may use any of it.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace tokenlane {

enum class Activity : uint8_t { kRead, kDecompress, kDecode, kPack, kWait, kCount };

// Each kind of warning is given once.
enum class Notice : uint8_t { kRereads, kTightBudget, kCount };

// Holds no lock, so that it is whole in a forked child.
class Meter {
 public:
  std::atomic<int64_t> padding_tokens = 0;
  std::atomic<int64_t> split_documents = 0;
  std::atomic<int64_t> truncated_documents = 0;
  std::atomic<int64_t> truncated_tokens = 0;
  std::atomic<int64_t> repeating_rows = 0;
  std::atomic<int64_t> repeating_tokens = 0;

  void add_time(Activity activity, std::chrono::nanoseconds time) {
    nanoseconds_[static_cast<size_t>(activity)] += time.count();
  }
  [[nodiscard]] double seconds(Activity activity) const {
    return static_cast<double>(nanoseconds_[static_cast<size_t>(activity)]) / 1e9;
  }

  // Calls `message` for the text, unless this kind was raised before.
  template <typename MakeText>
  void raise(Notice kind, const MakeText& message) {
    Slot& slot = notices_[static_cast<size_t>(kind)];
    if (slot.raised.exchange(true)) return;
    slot.message = message();
    slot.unread = true;
  }

  // Drops every later warning.
  void mute() {
    for (Slot& slot : notices_) slot.raised = true;
  }

  std::optional<std::string> take_notice() {
    for (Slot& slot : notices_) {
      if (slot.unread && slot.unread.exchange(false)) return slot.message;
    }
    return std::nullopt;
  }

 private:
  struct Slot {
    std::atomic<bool> raised = false;
    std::atomic<bool> unread = false;
    std::string message;
  };
  std::array<std::atomic<int64_t>, static_cast<size_t>(Activity::kCount)> nanoseconds_{};
  std::array<Slot, static_cast<size_t>(Notice::kCount)> notices_;
};

// Charges the time until the end of its scope to an activity.
class Stopwatch {
 public:
  Stopwatch(Meter& meter, Activity activity) : meter_(meter), activity_(activity) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() { meter_.add_time(activity_, std::chrono::steady_clock::now() - start_); }

 private:
  Meter& meter_;
  Activity activity_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace tokenlane
