#pragma once

#include <aws/s3/S3ClientConfiguration.h>

#include <string>

#include "store/remote/options.h"

namespace tokenlane::s3 {

// The user's `storage_options` with their defaults. An empty string leaves the choice to the AWS
// variables and files.
struct Settings {
  explicit Settings(const StorageOptions& options);

  std::string endpoint_url;
  std::string origins;  // URLs with spaces between.
  std::string region;
  std::string access_key_id;
  std::string secret_access_key;
  std::string session_token;
  std::string profile;
  std::string addressing_style;
  std::string ca_bundle;
  bool anonymous;
  bool requester_pays;
  Seconds connect_timeout;
  Seconds read_timeout;
};

// The settings, completed from the AWS variables and files as they are now. Needs an SdkUse.
// Throws ConfigError if the profile does not exist.
Aws::S3::S3ClientConfiguration configure(const Settings& settings);

}  // namespace tokenlane::s3
