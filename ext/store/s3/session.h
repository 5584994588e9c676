#pragma once

#include <aws/s3/S3Client.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "store/s3/credentials.h"
#include "store/s3/express.h"
#include "store/s3/failures.h"
#include "store/s3/http.h"
#include "support/gate.h"
#include "support/mutex.h"

namespace tokenlane::s3 {

inline bool is_arn(std::string_view bucket) { return bucket.starts_with("arn:"); }

// One store's dealings with S3 in one process: its clients, and when to try again.
// Any thread that holds an SdkUse may call any method. The arguments must outlive the session.
class Session {
 public:
  Session(const Settings& settings, Traffic& traffic);

  // Makes one request, and says what was wrong with it.
  using Attempt = std::function<std::optional<Failure>(const Aws::S3::S3Client&, Exchange&)>;

  // Repeats `attempt` until it succeeds, or returns the failure that lasted, with no secret in it.
  // Throws Cancelled.
  [[nodiscard]] std::optional<Failure> persist(SdkUse& sdk, const std::string& bucket,
                                               const Attempt& attempt);

 private:
  struct Remedy {
    bool cured = false;  // The cause seems gone, so the next attempt need not wait.
    Seconds patience{};  // For how long the failure is otherwise worth retrying.
  };

  // One attempt, with the requests that belong to it: for Express keys, or after redirects.
  std::optional<Failure> try_once(const std::string& bucket, const std::string& region,
                                  const Attempt& attempt, Exchange& exchange);
  std::optional<Failure> try_with_express_keys(const Aws::S3::S3Client& client,
                                               const std::string& bucket, const Attempt& attempt,
                                               Exchange& exchange);

  // Whether the failure was a wrong region, which is now put right.
  bool follow(const std::string& bucket, const std::string& tried, const Failure& failure);
  std::string region_of(const std::string& bucket);
  const Aws::S3::S3Client& client_for(const std::string& bucket, const std::string& region);

  Remedy remedy_for(const Failure& failure, const Aws::Auth::AWSCredentials& used);

  [[nodiscard]] Failure reported(Failure failure, Seconds retried,
                                 const Aws::Auth::AWSCredentials& used) const;

  const Settings& settings_;
  Traffic& traffic_;
  const Aws::S3::S3ClientConfiguration config_;
  const std::shared_ptr<Credentials> credentials_;
  const std::shared_ptr<Aws::Http::HttpClient> http_;
  Gate in_flight_;
  ExpressKeys express_keys_;
  std::atomic<bool> has_worked_ = false;

  Mutex mutex_;
  std::map<std::string, std::string> regions_
      GUARDED_BY(mutex_);  // By bucket, where not the configured one.
  // By region, and by whether the bucket goes in the host name.
  std::map<std::pair<std::string, bool>, Aws::S3::S3Client> clients_ GUARDED_BY(mutex_);
};

}  // namespace tokenlane::s3
