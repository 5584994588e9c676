// Why a request failed, whether waiting can help, and what the user can do.
#pragma once

#include <aws/s3/S3Errors.h>

#include <cstdint>
#include <string>

#include "store/s3_http.h"

namespace tokenlane::s3 {

struct Fault {
  enum class Kind : uint8_t {
    kPassing,   // Worth retrying.
    kNoAccess,  // A wrong setting at the start; an outage once any request has succeeded.
    kExpired,   // The credentials ran out, and their provider may soon have new ones.
    kDenied,    // Lasting, unless the provider has other credentials by now.
    kMissing,
    kLasting,
  };

  Kind kind;
  std::string found;
  std::string advice;
  std::string region;  // The bucket's, if the reply named it.
};

Fault diagnose(const Aws::S3::S3Error& error, const Exchange& exchange);

Fault object_changed(const std::string& evidence);
Fault bad_reply(const std::string& found);  // As a faulty server or proxy gives now and then.
Fault not_s3();
Fault no_credentials();

}  // namespace tokenlane::s3
