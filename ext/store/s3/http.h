// The SDK's way to the network. Its own notices a cancellation only when bytes arrive, so a stalled
// read would hold up Ctrl-C, and it writes error bodies into the caller's buffer.
#pragma once

#include <aws/core/http/HttpClient.h>
#include <aws/core/http/HttpResponse.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "store/s3/redirect.h"
#include "store/s3/sdk.h"
#include "store/s3/settings.h"

namespace tokenlane::s3 {

// What the SDK has no way to pass on. While it lives, it applies to this thread's requests.
struct Exchange {
  explicit Exchange(SdkUse& sdk);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  static Exchange& current();  // This thread's.

  SdkUse& sdk;
  Aws::Auth::AWSCredentials express_keys;  // What to sign with, for a directory bucket.
  std::optional<Redirect> redirect;        // Where the next request goes, in place of its own URL.
  std::string location;                    // The whole URL that the last reply redirected to.

  // The body of a successful ranged GET goes straight here, provided that `accepts` its headers.
  std::span<uint8_t> into;
  std::function<bool(const Aws::Http::HttpResponse&)> accepts;
  size_t received = 0;  // Good bytes at the start of `into`, even if the connection then broke.

  enum class Break : uint8_t { kMidway, kNoConnection, kUntrusted, kProxyDenied };
  Break broke = Break::kMidway;  // Where, if the SDK reports a network error.
};

// Makes GET and HEAD requests for threads that have an Exchange, over connections that it keeps.
// Heeds the usual proxy variables, and follows no redirect by itself.
std::shared_ptr<Aws::Http::HttpClient> new_http_client(const Settings& settings,
                                                       std::string ca_bundle);

}  // namespace tokenlane::s3
