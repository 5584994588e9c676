#include "store/s3/redirect.h"

#include <aws/core/auth/signer/AWSAuthV4Signer.h>
#include <aws/core/utils/StringUtils.h>

namespace tokenlane::s3 {

void Redirect::apply_to(Aws::Http::HttpRequest& request) const {
  using Aws::Client::AWSAuthV4Signer;
  using Aws::Utils::StringUtils;

  Aws::Http::URI& uri = request.GetUri() = url;
  std::string path = uri.GetPath();
  StringUtils::Replace(path, "+", "%2B");             // Only in a query is it a space.
  uri.SetPath(StringUtils::URLDecode(path.c_str()));  // The signer encodes it again.

  const size_t host = url.find("://") + 3;
  request.SetHeaderValue("host", url.substr(host, url.find_first_of("/?#", host) - host));
  request.DeleteHeader("authorization");
  if (uri.GetQueryString().find("Signature=") != std::string::npos) {
    // The URL is signed already, for a request without the SDK's headers.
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
