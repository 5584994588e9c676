// Why a request failed, whether waiting can help, and what the user can do.
#pragma once

#include <aws/s3/S3Errors.h>

#include <cstdint>
#include <string>

#include "store/s3/http.h"

namespace tokenlane::s3 {

struct Failure {
  enum class Kind : uint8_t {
    kPassing,    // Worth retrying.
    kNoAccess,   // A wrong setting at the start; an outage once any request has succeeded.
    kExpired,    // The credentials ran out, and their provider may soon have new ones.
    kDenied,     // Lasting, unless the provider has other credentials by now.
    kElsewhere,  // The bucket is in another region.
    kMissing,
    kLasting,
  };

  Kind kind;
  std::string found;
  std::string advice;
  // Where to try instead, if the reply says: a region from now on, or a URL this once.
  std::string region;
  std::string location;
  Seconds hold_off{};  // As the reply's Retry-After has it.
  // What the session has made of it.
  RequestError::Retry retry = RequestError::Retry::kNever;
  bool cured = false;

  [[nodiscard]] RequestError error() const {
    RequestError made(retry, found, advice);
    made.cured = cured;
    made.hold_off = hold_off;
    return made;
  }
};

Failure diagnose(const Aws::S3::S3Error& error, const Exchange& exchange);

// The bucket's, if the reply names it.
std::string region_in(const Aws::S3::S3Error& error);

Failure bad_reply(const std::string& found);  // As a faulty server or proxy gives now and then.
Failure not_s3();
Failure no_credentials();

// Whether the process lacks the descriptors for one more connection, which curl and the SDK report
// as a server that is down or as missing credentials.
bool out_of_descriptors();

}  // namespace tokenlane::s3
