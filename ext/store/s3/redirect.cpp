#include "store/s3/redirect.h"

#include <aws/core/auth/signer/AWSAuthV4Signer.h>
#include <aws/core/utils/StringUtils.h>

#include <algorithm>

namespace tokenlane::s3 {
namespace {

using Aws::Utils::StringUtils;

// As it is written. A parser that differs from curl's could see another host in it.
std::string host_in(const std::string& url) {
  const size_t start = url.find("://") + 3;
  return url.substr(start, url.find_first_of("/?#", start) - start);
}

// The host, and the port unless it is the usual one.
std::string server_of(const std::string& url) {
  const std::string host = StringUtils::ToLower(host_in(url).c_str());
  const std::string usual = url.starts_with("http://") ? ":80" : ":443";
  return host.ends_with(usual) ? host.substr(0, host.size() - usual.size()) : host;
}

bool is_on_aws(const std::string& url) {
  const std::string server = server_of(url);
  return server.ends_with(".amazonaws.com") || server.ends_with(".amazonaws.com.cn");
}

bool is_trusted(const std::string& url, const std::string& asked, const std::string& origins) {
  const auto is_same = [&](const std::string& origin) {
    return server_of(origin) == server_of(url) &&
           (url.starts_with("https://") || origin.starts_with("http://"));
  };
  return is_same(asked) || std::ranges::any_of(StringUtils::Split(origins, ' '), is_same) ||
         (is_on_aws(asked) && is_on_aws(url));
}

}  // namespace

void Redirect::apply_to(Aws::Http::HttpRequest& request) const {
  using Aws::Client::AWSAuthV4Signer;

  const bool may_sign = is_trusted(url, request.GetURIString(), origins);
  Aws::Http::URI& uri = request.GetUri() = url;
  std::string path = uri.GetPath();
  StringUtils::Replace(path, "+", "%2B");             // Only in a query is it a space.
  uri.SetPath(StringUtils::URLDecode(path.c_str()));  // The signer encodes it again.

  request.SetHeaderValue("host", host_in(url));
  request.DeleteHeader("authorization");
  // A URL that is signed already is for a request without the SDK's headers.
  if (!may_sign || uri.GetQueryString().find("Signature=") != std::string::npos) {
    for (const auto& [name, value] : request.GetHeaders()) {
      if (name != "host" && name != "range" && name != "if-match")
        request.DeleteHeader(name.c_str());
    }
    return;
  }
  AWSAuthV4Signer(credentials, "s3", region, AWSAuthV4Signer::PayloadSigningPolicy::Never,
                  /*urlEscapePath=*/false)
      .SignRequest(request);
}

}  // namespace tokenlane::s3
