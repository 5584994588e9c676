#pragma once

#include <aws/s3/S3Client.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "store/s3_credentials.h"
#include "store/s3_faults.h"
#include "store/s3_http.h"
#include "support/gate.h"

namespace tokenlane::s3 {

// One store's dealings with S3 in one process: its clients, and when to try again.
// Any thread that holds an SdkUse may call any method. The arguments must outlive the session.
class Session {
 public:
  Session(const Settings& settings, Traffic& traffic);

  // Makes one request, and says what was wrong with it.
  using Attempt = std::function<std::optional<Fault>(const Aws::S3::S3Client&, Exchange&)>;

  // Repeats `attempt` until it succeeds, or returns the fault that lasted, with no secret in it.
  // Throws Cancelled.
  [[nodiscard]] std::optional<Fault> persist(SdkUse& sdk, const std::string& bucket,
                                             const Attempt& attempt);

 private:
  struct Remedy {
    bool cured = false;  // The cause seems gone, so the next attempt need not wait.
    Seconds patience{};  // For how long the fault is otherwise worth retrying.
  };

  // Whether the fault was a wrong region, which is now put right.
  bool follow(const std::string& bucket, const std::string& tried, const Fault& fault);
  std::string region_of(const std::string& bucket);
  const Aws::S3::S3Client& client_in(const std::string& region);

  Remedy remedy_for(const Fault& fault, const Aws::Auth::AWSCredentials& used);

  [[nodiscard]] Fault reported(Fault fault, Seconds retried,
                               const Aws::Auth::AWSCredentials& used) const;

  const Settings& settings_;
  Traffic& traffic_;
  const Aws::S3::S3ClientConfiguration config_;
  const std::shared_ptr<Credentials> credentials_;
  const std::shared_ptr<Aws::Http::HttpClient> http_;
  Gate in_flight_;
  std::atomic<bool> has_worked_ = false;

  std::mutex mutex_;                                  // Guards the two maps.
  std::map<std::string, std::string> regions_;        // By bucket, where not the configured one.
  std::map<std::string, Aws::S3::S3Client> clients_;  // By region.
};

}  // namespace tokenlane::s3
