#include "store/s3/session.h"

#include <aws/core/utils/ARN.h>
#include <aws/s3/model/HeadBucketRequest.h>

#include <tuple>

#include "support/errors.h"
#include "support/mutex.h"

namespace tokenlane::s3 {
namespace {

using Aws::Auth::AWSCredentials;
using enum Failure::Kind;

constexpr int kMostRedirects = 5;

void hide(std::string& message, const AWSCredentials& keys) {
  constexpr std::string_view kMask = "***";
  for (const std::string& secret :
       {keys.GetAWSSecretKey(), keys.GetSessionToken(), keys.GetAWSAccessKeyId()}) {
    if (secret.size() < 8) continue;  // A stand-in, whose letters may be any word's.
    for (size_t at = 0; (at = message.find(secret, at)) != std::string::npos; at += kMask.size()) {
      message.replace(at, secret.size(), kMask);
    }
  }
}

}  // namespace

Session::Session(const Settings& settings, Traffic& traffic)
    : settings_(settings),
      traffic_(traffic),
      config_(configure(settings)),
      credentials_(std::make_shared<Credentials>(settings, config_)),
      http_(new_http_client(settings, config_.caFile)) {}

std::optional<Failure> Session::attempt(SdkUse& sdk, const std::string& bucket, const Ask& ask) {
  const AWSCredentials used = credentials_->GetAWSCredentials();
  const std::string region = region_of(bucket);
  Exchange exchange(sdk);
  // Without credentials the SDK would quietly go on unsigned.
  const bool can_ask = settings_.anonymous || !used.IsEmpty();
  std::optional<Failure> failure =
      can_ask ? try_once(bucket, region, ask, exchange) : no_credentials();
  if (!failure) return std::nullopt;
  if (sdk.stop().stop_requested()) throw Cancelled();
  failure->cured = follow(bucket, region, *failure);
  if (!failure->cured) look_for_remedy(*failure, used);
  return reported(*failure, used);
}

std::optional<Failure> Session::try_once(const std::string& bucket, const std::string& region,
                                         const Ask& ask, Exchange& exchange) {
  const Aws::S3::S3Client& client = client_for(bucket, region);
  if (is_directory_bucket(bucket) && !settings_.anonymous && !config_.disableS3ExpressAuth) {
    return try_with_express_keys(client, bucket, ask, exchange);
  }
  for (int redirects = 0;; ++redirects) {
    ++traffic_.requests;
    std::optional<Failure> failure = ask(client, exchange);
    if (failure && failure->kind == kDenied && redirects > 0) {
      failure->advice +=
          " The request was redirected, and another server gets the credentials only if "
          "storage_options[\"origins\"] lists it.";
    }
    if (!failure || failure->location.empty() || redirects == kMostRedirects) return failure;
    if (!failure->region.empty() && failure->region != region) return failure;  // For follow().
    exchange.redirect = {failure->location, region, credentials_, settings_.origins};
  }
}

std::optional<Failure> Session::try_with_express_keys(const Aws::S3::S3Client& client,
                                                      const std::string& bucket, const Ask& ask,
                                                      Exchange& exchange) {
  const bool reused = express_keys_.reuse(bucket, exchange);
  if (!reused) {
    ++traffic_.requests;
    if (auto failure = express_keys_.renew(client, bucket, exchange)) return failure;
  }
  ++traffic_.requests;
  std::optional<Failure> failure = ask(client, exchange);
  if (!failure) return std::nullopt;
  hide(failure->found, exchange.express_keys);
  if (failure->kind == kExpired || (failure->kind == kDenied && reused)) {
    express_keys_.forget(bucket);
    failure->kind = kPassing;
  }
  return failure;
}

void Session::look_for_remedy(Failure& failure, const AWSCredentials& used) {
  using enum Credentials::Renewal;
  if (failure.kind == kPassing) failure.retry = RequestError::Retry::kAlways;
  if (failure.kind == kNoAccess) failure.retry = RequestError::Retry::kIfItHasWorked;
  if (failure.kind != kExpired && failure.kind != kDenied) return;

  const Credentials::Renewal renewal = credentials_->renew(used);
  failure.cured = renewal == kNew;
  if (failure.kind == kExpired && renewal != kFixed) {
    failure.retry = RequestError::Retry::kIfItHasWorked;
  }
}

bool Session::follow(const std::string& bucket, const std::string& tried, const Failure& failure) {
  std::string region = failure.region;
  if (region.empty() && failure.kind == kElsewhere) {
    // Any reply to this names the region, even a refusal.
    ++traffic_.requests;
    const auto head = client_for(bucket, tried)
                          .HeadBucket(Aws::S3::Model::HeadBucketRequest().WithBucket(bucket));
    region = head.IsSuccess() ? head.GetResult().GetBucketRegion() : region_in(head.GetError());
  }
  if (region.empty() || region == tried) return false;
  const Lock lock(mutex_);
  regions_[bucket] = region;
  return true;
}

std::string Session::region_of(const std::string& bucket) {
  const Lock lock(mutex_);
  const auto found = regions_.find(bucket);
  if (found != regions_.end()) return found->second;
  const std::string named = is_arn(bucket) ? Aws::Utils::ARN(bucket).GetRegion() : "";
  return named.empty() ? config_.region : named;
}

const Aws::S3::S3Client& Session::client_for(const std::string& bucket, const std::string& region) {
  // An ARN cannot go in the path.
  const std::pair key(region, config_.useVirtualAddressing || is_arn(bucket));
  const Lock lock(mutex_);
  if (const auto found = clients_.find(key); found != clients_.end()) return found->second;
  Aws::S3::S3ClientConfiguration config = config_;
  std::tie(config.region, config.useVirtualAddressing) = key;
  config.identityProviderSupplier = ExpressKeys::provider_for;
  const auto& client = clients_.try_emplace(key, credentials_, nullptr, config).first->second;
  // The SDK's only other way to take an HTTP client is a global factory, which pyarrow would share.
  const_cast<std::shared_ptr<Aws::Http::HttpClient>&>(client.GetHttpClient()) = http_;
  return client;
}

Failure Session::reported(Failure failure, const AWSCredentials& used) const {
  hide(failure.found, used);
  if ((failure.kind == kNoAccess || failure.kind == kPassing) && out_of_descriptors()) {
    failure.advice =
        "There is no file descriptor left. Raise `ulimit -n`, or lower requests_in_flight.";
    return failure;
  }
  // A password in the URL would end at its last @.
  const std::string& endpoint = config_.endpointOverride;
  failure.advice += text(" The endpoint in use is ",
                         endpoint.empty() ? "AWS" : endpoint.substr(endpoint.rfind('@') + 1), ".");
  return failure;
}

}  // namespace tokenlane::s3
