#pragma once

#include <aws/core/auth/AWSCredentialsProvider.h>

#include <memory>
#include <optional>
#include <vector>

#include "store/s3/settings.h"
#include "support/mutex.h"

namespace tokenlane::s3 {

// The keys in the settings, else those of their profile, else those of the SDK's standard chain,
// whose providers replace keys that near their stated expiry. Any thread may call any method.
class Credentials final : public Aws::Auth::AWSCredentialsProvider {
 public:
  Credentials(const Settings& settings, const Aws::Client::ClientConfiguration& config);

  // While no provider answers, these are the last that one gave. Empty if none ever did.
  Aws::Auth::AWSCredentials GetAWSCredentials() override;

  enum class Renewal : uint8_t { kFixed, kSame, kNew };

  // Asks the providers afresh, because the server turned down `refused`. This finds keys that carry
  // no expiry, such as those in a file that another program rewrites.
  Renewal renew(const Aws::Auth::AWSCredentials& refused);

 private:
  using Providers = std::vector<std::shared_ptr<Aws::Auth::AWSCredentialsProvider>>;

  [[nodiscard]] Providers new_providers() const;
  void ask() REQUIRES(mutex_);

  const Aws::Client::ClientConfiguration::CredentialProviderConfiguration config_;
  const bool fixed_;
  const bool profile_only_;

  Mutex mutex_;
  Providers providers_ GUARDED_BY(mutex_);
  // The one that answered first. The others are never asked again: they are other identities.
  std::optional<size_t> chosen_ GUARDED_BY(mutex_);
  Aws::Auth::AWSCredentials latest_ GUARDED_BY(mutex_);
};

}  // namespace tokenlane::s3
