#include "store/s3/express.h"

#include <aws/s3/model/CreateSessionRequest.h>

namespace tokenlane::s3 {
namespace {

using namespace std::chrono_literals;
using Aws::Utils::DateTime;

struct KeysOfExchange final : Aws::S3::S3ExpressIdentityProvider {
  using S3ExpressIdentityProvider::S3ExpressIdentityProvider;

  Aws::S3::S3ExpressIdentity GetS3ExpressIdentity(
      const std::shared_ptr<Aws::Http::ServiceSpecificParameters>& /*bucket*/) override {
    const Aws::Auth::AWSCredentials& keys = Exchange::current().express_keys;
    return {keys.GetAWSAccessKeyId(), keys.GetAWSSecretKey(), keys.GetSessionToken(),
            keys.GetExpiration()};
  }
};

}  // namespace

bool is_directory_bucket(const std::string& bucket) {
  return bucket.ends_with("--x-s3") || bucket.ends_with("--xa-s3");  // Or an access point of one.
}

bool ExpressKeys::reuse(const std::string& bucket, Exchange& exchange) {
  const Lock lock(mutex_);
  const auto kept = by_bucket_.find(bucket);
  if (kept == by_bucket_.end() || kept->second.GetExpiration() < DateTime::Now() + 1min) {
    return false;
  }
  exchange.express_keys = kept->second;
  return true;
}

std::optional<Failure> ExpressKeys::renew(const Aws::S3::S3Client& client,
                                          const std::string& bucket, Exchange& exchange) {
  const auto outcome =
      client.CreateSession(Aws::S3::Model::CreateSessionRequest().WithBucket(bucket));
  if (!outcome.IsSuccess()) {
    Failure failure = diagnose(outcome.GetError(), exchange);
    failure.found += ", when asking for an S3 Express session";
    if (failure.kind == Failure::Kind::kDenied) {
      failure.advice = "Check the credentials, and that they allow s3express:CreateSession here.";
    }
    return failure;
  }
  const auto& given = outcome.GetResult().GetCredentials();
  if (given.GetAccessKeyId().empty()) return bad_reply("the S3 Express session has no keys");
  exchange.express_keys = {
      given.GetAccessKeyId(), given.GetSecretAccessKey(), given.GetSessionToken(),
      given.ExpirationHasBeenSet() ? given.GetExpiration() : DateTime::Now() + 5min};
  const Lock lock(mutex_);
  by_bucket_[bucket] = exchange.express_keys;
  return std::nullopt;
}

void ExpressKeys::forget(const std::string& bucket) {
  const Lock lock(mutex_);
  by_bucket_.erase(bucket);
}

std::shared_ptr<Aws::S3::S3ExpressIdentityProvider> ExpressKeys::provider_for(
    const Aws::S3::S3Client& client) {
  return std::make_shared<KeysOfExchange>(client);
}

}  // namespace tokenlane::s3
