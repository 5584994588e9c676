#include "store/s3/session.h"

#include <aws/s3/model/HeadBucketRequest.h>

#include <algorithm>
#include <condition_variable>
#include <random>

#include "support/errors.h"

namespace tokenlane::s3 {
namespace {

using Aws::Auth::AWSCredentials;
using Clock = std::chrono::steady_clock;
using enum Failure::Kind;

// Long enough for a hiccup, and short enough that a mistake shows while the user is looking.
constexpr Seconds kBriefly{2};
// A provider may give new keys each time that it is asked, none of which helps.
constexpr int kMostCures = 3;

// The pauses in one run of failures: each a random share of a limit that doubles, so that ranks
// which failed together do not come back together.
class Backoff {
 public:
  [[nodiscard]] Seconds elapsed() const { return Clock::now() - start_; }

  void pause(SdkUse& sdk, Seconds patience) {
    std::random_device random;
    const double share = std::uniform_real_distribution(0.25, 1.0)(random);
    const Seconds length = std::min(limit_ * share, patience - elapsed());
    limit_ = std::min(2 * limit_, Seconds(5));
    sdk.idly([&] {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait_for(lock, sdk.stop(), length, [] { return false; });
    });
  }

 private:
  Clock::time_point start_ = Clock::now();
  Seconds limit_{0.05};
};

void hide(std::string& message, const std::string& secret) {
  constexpr std::string_view kMask = "***";
  if (secret.size() < 8) return;  // A stand-in, whose letters may be any word's.
  for (size_t at = 0; (at = message.find(secret, at)) != std::string::npos; at += kMask.size()) {
    message.replace(at, secret.size(), kMask);
  }
}

}  // namespace

Session::Session(const Settings& settings, Traffic& traffic)
    : settings_(settings),
      traffic_(traffic),
      config_(configure(settings)),
      credentials_(std::make_shared<Credentials>(settings, config_)),
      http_(new_http_client(settings, config_.caFile)),
      in_flight_(settings.requests_in_flight) {}

std::optional<Failure> Session::persist(SdkUse& sdk, const std::string& bucket,
                                        const Attempt& attempt) {
  Gate::Pass pass;
  sdk.idly([&] { pass = in_flight_.enter(1, sdk.stop()); });
  std::optional<Backoff> backoff;
  int cures = 0;
  for (; !sdk.stop().stop_requested(); ++traffic_.retries) {
    const AWSCredentials used = credentials_->GetAWSCredentials();
    const std::string region = region_of(bucket);
    Exchange exchange(sdk);
    // Without credentials the SDK would quietly go on unsigned.
    const bool can_ask = settings_.anonymous || !used.IsEmpty();
    if (can_ask) ++traffic_.requests;
    std::optional<Failure> failure =
        can_ask ? attempt(client_in(region), exchange) : no_credentials();
    if (!failure || exchange.received > 0) has_worked_ = true;
    if (!failure) return std::nullopt;
    if (sdk.stop().stop_requested()) break;

    if (!backoff || exchange.received > 0) backoff.emplace();
    const Remedy remedy =
        follow(bucket, region, *failure) ? Remedy{.cured = true} : remedy_for(*failure, used);
    if (remedy.cured && ++cures <= kMostCures) continue;
    if (backoff->elapsed() >= remedy.patience) return reported(*failure, remedy.patience, used);
    backoff->pause(sdk, remedy.patience);
  }
  throw Cancelled();
}

Session::Remedy Session::remedy_for(const Failure& failure, const AWSCredentials& used) {
  using enum Credentials::Renewal;
  const Seconds at_length = settings_.retry_time;
  const Seconds if_working = has_worked_ ? at_length : std::min(kBriefly, at_length);
  if (failure.kind == kPassing) return {.patience = at_length};
  if (failure.kind == kNoAccess) return {.patience = if_working};
  if (failure.kind != kExpired && failure.kind != kDenied) return {};

  const Credentials::Renewal renewal = credentials_->renew(used);
  const bool may_come = renewal == kNoAnswer || (failure.kind == kExpired && renewal != kFixed);
  return {.cured = renewal == kNew, .patience = may_come ? if_working : Seconds()};
}

bool Session::follow(const std::string& bucket, const std::string& tried, const Failure& failure) {
  std::string region = failure.region;
  if (region.empty() && failure.kind == kElsewhere) {
    // Any reply to this names the region, even a refusal.
    ++traffic_.requests;
    const auto head =
        client_in(tried).HeadBucket(Aws::S3::Model::HeadBucketRequest().WithBucket(bucket));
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
  return found == regions_.end() ? config_.region : found->second;
}

const Aws::S3::S3Client& Session::client_in(const std::string& region) {
  const Lock lock(mutex_);
  if (const auto found = clients_.find(region); found != clients_.end()) return found->second;
  Aws::S3::S3ClientConfiguration config = config_;
  config.region = region;
  const auto& client = clients_.try_emplace(region, credentials_, nullptr, config).first->second;
  // The SDK's only other way to take an HTTP client is a global factory, which pyarrow would share.
  const_cast<std::shared_ptr<Aws::Http::HttpClient>&>(client.GetHttpClient()) = http_;
  return client;
}

Failure Session::reported(Failure failure, Seconds retried, const AWSCredentials& used) const {
  if (retried > Seconds(0) && retried == settings_.retry_time) {
    failure.found += text(", still after ", retried.count(), " s of retries (retry_seconds)");
  }
  hide(failure.found, used.GetAWSSecretKey());
  hide(failure.found, used.GetSessionToken());
  hide(failure.found, used.GetAWSAccessKeyId());
  // A password in the URL would end at its last @.
  const std::string& endpoint = config_.endpointOverride;
  failure.advice += text(" The endpoint in use is ",
                         endpoint.empty() ? "AWS" : endpoint.substr(endpoint.rfind('@') + 1), ".");
  return failure;
}

}  // namespace tokenlane::s3
