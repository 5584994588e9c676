#include "store/s3/credentials.h"

#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/auth/GeneralHTTPCredentialsProvider.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>

namespace tokenlane::s3 {
namespace {

using Aws::Auth::AWSCredentials;

bool ignores_profiles(const std::shared_ptr<Aws::Auth::AWSCredentialsProvider>& provider) {
  return std::dynamic_pointer_cast<Aws::Auth::EnvironmentAWSCredentialsProvider>(provider) ||
         std::dynamic_pointer_cast<Aws::Auth::GeneralHTTPCredentialsProvider>(provider) ||
         std::dynamic_pointer_cast<Aws::Auth::InstanceProfileCredentialsProvider>(provider);
}

bool same_keys(const AWSCredentials& a, const AWSCredentials& b) {
  return a.GetAWSAccessKeyId() == b.GetAWSAccessKeyId() &&
         a.GetAWSSecretKey() == b.GetAWSSecretKey() && a.GetSessionToken() == b.GetSessionToken();
}

}  // namespace

Credentials::Credentials(const Settings& settings, const Aws::Client::ClientConfiguration& config)
    : config_(config.credentialProviderConfig),
      fixed_(settings.anonymous || !settings.access_key_id.empty()),
      profile_only_(!settings.profile.empty()),
      providers_(fixed_ ? Providers() : new_providers()),
      latest_(settings.access_key_id, settings.secret_access_key, settings.session_token) {}

AWSCredentials Credentials::GetAWSCredentials() {
  const Lock lock(mutex_);
  ask();
  return latest_;
}

Credentials::Renewal Credentials::renew(const AWSCredentials& refused) {
  if (fixed_) return Renewal::kFixed;
  const Lock lock(mutex_);
  if (same_keys(latest_, refused)) {
    Aws::Config::ReloadCachedConfigFile();
    Aws::Config::ReloadCachedCredentialsFile();
    providers_ = new_providers();
    ask();
  }
  return same_keys(latest_, refused) ? Renewal::kSame : Renewal::kNew;
}

Credentials::Providers Credentials::new_providers() const {
  Providers providers = Aws::Auth::DefaultAWSCredentialsProviderChain(config_).GetProviders();
  if (profile_only_) std::erase_if(providers, ignores_profiles);
  return providers;
}

void Credentials::ask() {
  for (size_t i = 0; i < providers_.size(); ++i) {
    if (chosen_.value_or(i) != i) continue;
    AWSCredentials given = providers_[i]->GetAWSCredentials();
    if (given.GetAWSAccessKeyId().empty() || given.GetAWSSecretKey().empty()) continue;
    chosen_ = i;
    latest_ = std::move(given);
    return;
  }
}

}  // namespace tokenlane::s3
