#pragma once

#include <aws/s3/S3Client.h>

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
#include "store/store.h"
#include "support/mutex.h"

namespace tokenlane::s3 {

inline bool is_arn(std::string_view bucket) { return bucket.starts_with("arn:"); }

// One driver's dealings with S3 in one process: its clients, regions and credentials.
// Any thread that holds an SdkUse may call any method. The arguments must outlive the session.
class Session {
 public:
  Session(const Settings& settings, Traffic& traffic);

  // Makes one request, and says what was wrong with it.
  using Ask = std::function<std::optional<Failure>(const Aws::S3::S3Client&, Exchange&)>;

  // Calls `ask`, and mends what it can for the next attempt. A failure has no secret in it.
  // Throws Cancelled.
  [[nodiscard]] std::optional<Failure> attempt(SdkUse& sdk, const std::string& bucket,
                                               const Ask& ask);

 private:
  // With the requests that belong to it: for Express keys, or after redirects.
  std::optional<Failure> try_once(const std::string& bucket, const std::string& region,
                                  const Ask& ask, Exchange& exchange);
  std::optional<Failure> try_with_express_keys(const Aws::S3::S3Client& client,
                                               const std::string& bucket, const Ask& ask,
                                               Exchange& exchange);

  // Whether the failure was a wrong region, which is now put right.
  bool follow(const std::string& bucket, const std::string& tried, const Failure& failure);
  std::string region_of(const std::string& bucket);
  const Aws::S3::S3Client& client_for(const std::string& bucket, const std::string& region);

  void look_for_remedy(Failure& failure, const Aws::Auth::AWSCredentials& used);
  [[nodiscard]] Failure reported(Failure failure, const Aws::Auth::AWSCredentials& used) const;

  const Settings& settings_;
  Traffic& traffic_;
  const Aws::S3::S3ClientConfiguration config_;
  const std::shared_ptr<Credentials> credentials_;
  const std::shared_ptr<Aws::Http::HttpClient> http_;
  ExpressKeys express_keys_;

  Mutex mutex_;
  std::map<std::string, std::string> regions_
      GUARDED_BY(mutex_);  // By bucket, where not the configured one.
  // By region, and by whether the bucket goes in the host name.
  std::map<std::pair<std::string, bool>, Aws::S3::S3Client> clients_ GUARDED_BY(mutex_);
};

}  // namespace tokenlane::s3
