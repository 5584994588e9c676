// S3 Express. Its directory buckets are not read with the user's credentials, but with keys that
// the bucket gives in exchange for them and that last five minutes.
#pragma once

#include <aws/s3/S3Client.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "store/s3/failures.h"
#include "support/mutex.h"

namespace tokenlane::s3 {

bool is_directory_bucket(const std::string& bucket);

// The keys of each directory bucket. The SDK's own cache of them hides a failed renewal, and sends
// the request unsigned. Any thread that has an Exchange may call any method.
class ExpressKeys {
 public:
  // Sets `exchange.express_keys` to those that are kept, unless they are about to expire.
  bool reuse(const std::string& bucket, Exchange& exchange);

  // Makes one request for new ones, keeps them, and sets `exchange.express_keys`.
  std::optional<Failure> renew(const Aws::S3::S3Client& client, const std::string& bucket,
                               Exchange& exchange);

  void forget(const std::string& bucket);

  // Makes `client` sign with the keys of the calling thread's Exchange.
  static std::shared_ptr<Aws::S3::S3ExpressIdentityProvider> provider_for(
      const Aws::S3::S3Client& client);

 private:
  Mutex mutex_;
  std::map<std::string, Aws::Auth::AWSCredentials> by_bucket_ GUARDED_BY(mutex_);
};

}  // namespace tokenlane::s3
