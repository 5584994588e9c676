#include "store/s3/failures.h"

#include <aws/core/utils/DateTime.h>
#include <aws/s3/S3ErrorMarshaller.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <string_view>

#include "support/errors.h"

namespace tokenlane::s3 {
namespace {

using enum Failure::Kind;

constexpr int64_t kLongestHoldSeconds = 3600;

constexpr const char* kCheckEndpoint =
    "Check the endpoint (AWS_ENDPOINT_URL, or endpoint_url in storage_options), the network and "
    "any proxy variables.";
constexpr const char* kSetRegion =
    "Name the bucket's region in AWS_REGION, or as region in storage_options.";
constexpr const char* kRenew =
    "The credentials have expired. For a long run, take them from a role, a credential_process or "
    "a credentials file that is kept fresh.";
constexpr const char* kCheckKeys =
    "The server does not accept these credentials. Check the access key, its secret and any "
    "session token, and that they belong to this endpoint.";

struct KnownCode {
  std::string_view code;
  Failure::Kind kind;
  const char* advice;
};

// The codes that say more than their HTTP status.
constexpr auto kKnownCodes = std::to_array<KnownCode>({
    {"ExpiredToken", kExpired, kRenew},
    {"TokenRefreshRequired", kExpired, kRenew},
    {"InvalidToken", kDenied, kCheckKeys},
    {"InvalidTokenId", kDenied, kCheckKeys},
    {"InvalidAccessKeyId", kDenied, kCheckKeys},
    {"SignatureDoesNotMatch", kDenied, kCheckKeys},
    {"IllegalLocationConstraintException", kElsewhere, kSetRegion},
    {"InvalidObjectState", kLasting, "The object is archived. Restore it first."},
    {"NoSuchBucket", kLasting, "Check the bucket's name and the endpoint."},
    // The SDK has by now set its clock by the server's.
    {"RequestTimeTooSkewed", kPassing, "Set this machine's clock."},
    {"RequestTimeout", kPassing, kCheckServer},
    {"SlowDown", kPassing, "The server is overloaded; a lower requests_in_flight may help."},
    {"KMS.ThrottlingException", kPassing, "Raise the KMS quota, or use an S3 Bucket Key."},
    {"ThrottlingException", kPassing, kCheckServer},
});

// The SDK puts words of its own before the message of a code that it does not know.
std::string servers_words(const std::string& message) {
  constexpr std::string_view kEndOfOwn = " Message: ";
  const size_t at = message.find(kEndOfOwn);
  return at == std::string::npos ? message : message.substr(at + kEndOfOwn.size());
}

// A date counts from the reply's own, since this machine's clock may be off.
Seconds named_wait(Aws::Http::HeaderValueCollection headers) {
  using Aws::Utils::DateFormat;
  using Aws::Utils::DateTime;
  const std::string& after = headers["retry-after"];
  int64_t seconds = 0;
  std::from_chars(after.data(), after.data() + after.size(), seconds);
  if (const DateTime until(after, DateFormat::RFC822); until.WasParseSuccessful()) {
    const DateTime sent(headers["date"], DateFormat::RFC822);
    seconds = until.Seconds() - (sent.WasParseSuccessful() ? sent : DateTime::Now()).Seconds();
  }
  return Seconds(std::clamp<int64_t>(seconds, 0, kLongestHoldSeconds));
}

Failure diagnose_break(const std::string& found, Exchange::Break where) {
  if (where == Exchange::Break::kMidway) return bad_reply(found);
  if (where == Exchange::Break::kNoConnection) return {kNoAccess, found, kCheckEndpoint};
  if (where == Exchange::Break::kProxyDenied) {
    return {kLasting, found, "The proxy denies access. Check the proxy variables and their login."};
  }
  return {kNoAccess, found,
          "If a private authority signed the server's certificate, name its PEM file in "
          "AWS_CA_BUNDLE, or as ca_bundle in storage_options."};
}

Failure diagnose_status(int status, const std::string& code, const std::string& found) {
  const auto* known = std::ranges::find(kKnownCodes, code, &KnownCode::code);
  if (known != kKnownCodes.end()) return {known->kind, found, known->advice};
  if (status == 301) return {kElsewhere, found, kSetRegion};
  if (status == 307 || status == 308) {
    return {kNoAccess, found,
            "The server redirects in a circle, to no URL, or from https to http. Check the "
            "endpoint and the region."};
  }
  if (status == 401 || status == 403) {
    return {kDenied, found,
            "Check that the credentials in use allow s3:ListBucket and s3:GetObject here (and "
            "kms:Decrypt, for objects under a KMS key), or whether the bucket needs "
            "requester_pays."};
  }
  if (status == 404 && (code.empty() || code == "NoSuchKey")) {
    return {kMissing, found,
            text("It was deleted or moved, or the endpoint is wrong. ", kStartAgain)};
  }
  if (status == 412 || status == 416) {
    return {kLasting, text("it changed since it was listed: ", found), kStartAgain};
  }
  if (status == 408 || status == 429 || status == 499 || (status >= 500 && status != 501)) {
    return bad_reply(found);
  }
  return {kLasting, found, "Check the URL, the endpoint, the region and addressing_style."};
}

}  // namespace

Failure diagnose(const Aws::S3::S3Error& error, const Exchange& exchange) {
  if (error.GetErrorType() == Aws::S3::S3Errors::NETWORK_CONNECTION) {
    return diagnose_break(error.GetMessage(), exchange.broke);
  }
  const int status = static_cast<int>(error.GetResponseCode());
  const std::string& code = error.GetExceptionName();
  if (code == "Xml Parse Error") return not_s3();
  if (status < 0) return {kLasting, error.GetMessage(), "Check the URL and storage_options."};

  std::string found = text("HTTP ", status);
  if (!code.empty()) found += text(" ", code, " (", servers_words(error.GetMessage()), ")");
  Failure failure = diagnose_status(status, code, found);
  if (status == 301 || status == 307 || status == 400) failure.region = region_in(error);
  if (status == 307 || status == 308) failure.location = exchange.location;
  if (failure.kind == kPassing) failure.hold_off = named_wait(error.GetResponseHeaders());
  return failure;
}

std::string region_in(const Aws::S3::S3Error& error) {
  return Aws::Client::S3ErrorMarshaller().ExtractRegion(error);
}

Failure bad_reply(const std::string& found) { return {kPassing, found, kCheckServer}; }

Failure not_s3() { return {kNoAccess, "the reply is not an S3 listing", kCheckEndpoint}; }

Failure no_credentials() {
  return {kNoAccess, "no AWS credentials were found",
          "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE (an SSO profile needs "
          "`aws sso login`). For a public bucket, set anonymous in storage_options."};
}

bool out_of_descriptors() {
  std::array<int, 4> spare{};
  std::ranges::generate(spare, [] { return ::eventfd(0, EFD_CLOEXEC); });
  const bool out = spare.back() < 0 && (errno == EMFILE || errno == ENFILE);
  for (const int descriptor : spare) {
    if (descriptor >= 0) ::close(descriptor);
  }
  return out;
}

}  // namespace tokenlane::s3
