#pragma once

#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/core/http/HttpRequest.h>

#include <memory>
#include <string>

namespace tokenlane::s3 {

// Where a server has sent one request, as gateways do that spread a bucket over machines.
struct Redirect {
  // Makes `request` fit `url`. A signature covers the host and the path, so it is made anew.
  // Only the request's own server, one of `origins`, or S3 after S3 on AWS gets a signature and
  // the session token. Any other gets a request with no credentials.
  void apply_to(Aws::Http::HttpRequest& request) const;

  std::string url;
  std::string region;
  std::shared_ptr<Aws::Auth::AWSCredentialsProvider> credentials;
  std::string origins;  // The user's servers, as URLs with spaces between.
};

}  // namespace tokenlane::s3
