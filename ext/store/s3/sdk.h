// The AWS SDK's life in this process: its start, fork() and its end.
#pragma once

#include <functional>
#include <memory>
#include <shared_mutex>
#include <stop_token>

namespace tokenlane::s3 {

// A thread's permit to call the AWS SDK, held for one call of a store. The first starts the SDK.
// fork() waits until every holder is inside `idly`, so that a child inherits no lock of the SDK,
// OpenSSL or libc in a held state. shut_down_s3() stops each and waits for it to end; later ones
// throw StorageError.
class SdkUse {
 public:
  explicit SdkUse(const std::stop_token& stop);
  SdkUse(const SdkUse&) = delete;
  SdkUse& operator=(const SdkUse&) = delete;
  ~SdkUse();

  // Requested by the caller's token, or by shut_down_s3().
  [[nodiscard]] std::stop_token stop() const { return stop_.get_token(); }

  // Runs something that only waits.
  void idly(const std::function<void()>& wait);

  // The T that `owner` has in this process, made from `arguments` on first use. It is destroyed by
  // drop_kept() or before the SDK shuts down. A child never sees its parent's: connections that two
  // processes share give one the other's bytes.
  template <typename T>
  T& kept_for(const void* owner, auto&... arguments) {
    return *static_cast<T*>(keep(owner, [&] { return std::make_shared<T>(arguments...); }));
  }

 private:
  struct Relay {
    std::stop_source* to;
    void operator()() const { to->request_stop(); }
  };

  static void* keep(const void* owner, const std::function<std::shared_ptr<void>()>& make);

  std::stop_source stop_;
  std::stop_callback<Relay> on_caller_stop_;
  std::stop_callback<Relay> on_shutdown_;
  std::shared_lock<std::shared_timed_mutex> no_fork_;
};

void drop_kept(const void* owner);

}  // namespace tokenlane::s3
