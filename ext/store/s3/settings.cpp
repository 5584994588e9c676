#include "store/s3/settings.h"

#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>
#include <aws/core/config/EndpointResolver.h>
#include <aws/core/platform/Environment.h>

#include "support/errors.h"

namespace tokenlane::s3 {
namespace {

using Aws::Environment::GetEnv;

std::string first_given(std::initializer_list<std::string> choices) {
  for (const std::string& choice : choices) {
    if (!choice.empty()) return choice;
  }
  return "";
}

std::string choose_profile(const Settings& settings) {
  Aws::Config::ReloadCachedConfigFile();
  Aws::Config::ReloadCachedCredentialsFile();
  const std::string name = first_given({settings.profile, Aws::Auth::GetConfigProfileName()});
  if (name == "default" || Aws::Config::HasCachedConfigProfile(name) ||
      Aws::Config::HasCachedCredentialsProfile(name)) {
    return name;
  }
  throw ConfigError(text(
      "the AWS profile \"", name, "\" is neither in ", Aws::Auth::GetConfigProfileFilename(),
      " nor in ",
      Aws::Auth::ProfileConfigFileAWSCredentialsProvider::GetCredentialsProfileFilename(),
      ". Check ", settings.profile.empty() ? "AWS_PROFILE." : "storage_options[\"profile\"]."));
}

}  // namespace

Settings::Settings(const StorageOptions& options)
    : endpoint_url(word_in(options, "endpoint_url")),
      origins(word_in(options, "origins")),
      region(word_in(options, "region")),
      access_key_id(word_in(options, "access_key_id")),
      secret_access_key(word_in(options, "secret_access_key")),
      session_token(word_in(options, "session_token")),
      profile(word_in(options, "profile")),
      addressing_style(word_in(options, "addressing_style")),
      ca_bundle(word_in(options, "ca_bundle")),
      anonymous(word_in(options, "anonymous") == "True"),
      requester_pays(word_in(options, "requester_pays") == "True"),
      connect_timeout(number_in(options, "connect_timeout", 5.0)),
      read_timeout(RemoteOptions(options).read_timeout) {}

Aws::S3::S3ClientConfiguration configure(const Settings& settings) {
  const std::string profile = choose_profile(settings);
  const auto from_profile = [&](const char* key) {
    return Aws::Config::GetCachedConfigValue(profile, key);
  };

  // Off EC2 it takes seconds to ask the instance for its region, and the bucket names its own
  // anyway.
  Aws::S3::S3ClientConfiguration config(profile.c_str(), /*shouldDisableIMDS=*/true);
  config.profileName = profile;
  config.region = first_given({settings.region, GetEnv("AWS_REGION"), GetEnv("AWS_DEFAULT_REGION"),
                               from_profile("region"), "us-east-1"});
  config.endpointOverride = first_given(
      {settings.endpoint_url, Aws::Config::EndpointResolver::EndpointSource("s3", profile)});
  if (config.endpointOverride.find('@') != Aws::String::npos) {
    throw ConfigError(
        "the S3 endpoint of AWS_ENDPOINT_URL or the profile holds a user name. Leave"
        " it out, and give the keys in their own variables.");
  }
  // The SDK reads the keys under a profile's `s3 =` as the profile's own.
  const std::string style =
      first_given({settings.addressing_style, from_profile("addressing_style")});
  config.useVirtualAddressing =
      style == "virtual" || (style != "path" && config.endpointOverride.empty());
  config.caFile =
      first_given({settings.ca_bundle, GetEnv("AWS_CA_BUNDLE"), from_profile("ca_bundle")});
  // The store retries, since the SDK's pauses cannot be interrupted.
  config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(0);
  // S3's checksums cover whole objects or upload parts, never the ranges read here.
  config.checksumConfig.responseChecksumValidation =
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;

  config.credentialProviderConfig.profile = profile;
  config.credentialProviderConfig.region = config.region;
  config.credentialProviderConfig.imdsConfig.disableImds = false;
  config.credentialProviderConfig.allowSystemProxy = true;
  return config;
}

}  // namespace tokenlane::s3
