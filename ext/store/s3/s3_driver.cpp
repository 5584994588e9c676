#include "store/s3/s3_driver.h"

#include <aws/core/utils/StringUtils.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>

#include <string_view>

#include "store/s3/session.h"
#include "support/errors.h"

namespace tokenlane::s3 {
namespace {

namespace model = Aws::S3::Model;
using Aws::S3::S3Client;

struct Location {
  explicit Location(std::string_view url) {
    const std::string_view rest = url.substr(std::string_view("s3://").size());
    // An access point stands for a bucket, and its ARN ends in accesspoint/NAME or
    // accesspoint:NAME.
    constexpr std::string_view kBeforeName = "accesspoint";
    const size_t marker = is_arn(rest) ? rest.find(kBeforeName) : std::string_view::npos;
    const size_t slash =
        rest.find('/', marker == std::string_view::npos ? 0 : marker + kBeforeName.size() + 1);
    bucket = rest.substr(0, slash);
    if (slash != std::string_view::npos) key = rest.substr(slash + 1);
    if (bucket.empty()) throw ConfigError(text(url, " names no bucket; write s3://bucket/folder."));
  }

  [[nodiscard]] std::string url_of(const std::string& name) const {
    return text("s3://", bucket, "/", name);
  }

  std::string bucket;
  std::string key;
};

ReplyHead head_of(const Aws::Http::HttpResponse& reply) {
  const auto header = [&](const char* name) {
    return reply.HasHeader(name) ? reply.GetHeader(name) : "";
  };
  return {header("etag"), header("content-range"), header("content-length")};
}

void add_entries(const model::ListObjectsV2Result& page, const Location& folder,
                 std::vector<Entry>& entries) {
  const auto url_of = [&](const std::string& key) {
    const bool encoded = page.GetEncodingType() == model::EncodingType::url;
    return folder.url_of(encoded ? Aws::Utils::StringUtils::URLDecode(key.c_str()) : key);
  };
  for (const model::Object& object : page.GetContents()) {
    FileInfo info{url_of(object.GetKey()), object.GetSize(), object.GetETag()};
    // Consoles and FUSE mounts mark a folder with an empty object.
    if (!info.path.ends_with('/')) entries.push_back({Entry::Kind::kFile, std::move(info)});
  }
  for (const model::CommonPrefix& prefix : page.GetCommonPrefixes()) {
    std::string url = url_of(prefix.GetPrefix());
    if (url.ends_with('/')) url.pop_back();
    entries.push_back({Entry::Kind::kFolder, {.path = std::move(url)}});
  }
}

class S3Driver final : public Driver {
 public:
  S3Driver(const StorageOptions& options, Traffic& traffic)
      : settings_(options), traffic_(traffic) {}
  S3Driver(const S3Driver&) = delete;
  S3Driver& operator=(const S3Driver&) = delete;
  ~S3Driver() override { drop_kept(this); }

  // A folder is any name that keys start with. It wins over an object of the same name, which is
  // how some tools mark one.
  std::optional<Entry> find(const std::string& path, std::string& cursor,
                            const std::stop_token& stop) override {
    SdkUse sdk(stop);
    const std::string folder = path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
    const Location inside(folder + "/");
    bool is_folder = inside.key.empty();
    std::optional<Failure> unlisted;
    while (!unlisted) {  // A page before the last may be empty.
      unlisted = next_page(sdk, listing_of(inside).WithMaxKeys(1), cursor, [&](const auto& it) {
        is_folder = is_folder || !it.GetContents().empty();
      });
      if (is_folder || cursor.empty()) break;
    }
    if (!unlisted && is_folder) return Entry{Entry::Kind::kFolder, {.path = folder}};

    // One may be allowed to read an object but not to list.
    std::optional<Entry> object;
    const bool may_be_object =
        !unlisted || (unlisted->kind == Failure::Kind::kDenied && !unlisted->cured);
    if (!is_folder && folder == path && may_be_object) {
      const auto failure = examine(sdk, path, object);
      if (failure && failure->kind != Failure::Kind::kMissing &&
          (!unlisted || failure->kind == Failure::Kind::kPassing)) {
        throw failure->error();
      }
    }
    if (unlisted && !object) throw unlisted->error();
    return object;
  }

  Page list(const std::string& folder, bool deep, const std::string& cursor,
            const std::stop_token& stop) override {
    SdkUse sdk(stop);
    const Location inside(folder + "/");
    model::ListObjectsV2Request request = listing_of(inside);
    if (!deep) request.SetDelimiter("/");
    Page page{.next = cursor};
    const auto take = [&](const auto& it) { add_entries(it, inside, page.entries); };
    if (const auto failure = next_page(sdk, request, page.next, take)) throw failure->error();
    return page;
  }

  void read(Download& download, const std::stop_token& stop) override {
    SdkUse sdk(stop);
    const FileInfo& file = download.file();
    const Location object(file.path);
    auto request = request_to<model::GetObjectRequest>(object).WithKey(object.key);
    request.SetRange(text("bytes=", download.first(), "-", download.last()));
    // A weak ETag never satisfies If-Match, so only the check of the reply's ETag pins it.
    if (!file.version.empty() && !file.version.starts_with("W/")) request.SetIfMatch(file.version);

    const auto ask = [&](const S3Client& client, Exchange& exchange) -> std::optional<Failure> {
      bool refused = false;
      exchange.into = download.missing();
      exchange.accepts = [&](const Aws::Http::HttpResponse& reply) {
        refused = !download.accepts(head_of(reply));
        return !refused;
      };
      const auto outcome = client.GetObject(request);
      download.keep(exchange.received);
      if (refused || download.missing().empty() || outcome.IsSuccess()) return std::nullopt;
      return diagnose(outcome.GetError(), exchange);
    };
    if (const auto failure = session(sdk).attempt(sdk, object.bucket, ask)) {
      throw failure->error();
    }
  }

 private:
  Session& session(SdkUse& sdk) { return sdk.kept_for<Session>(this, settings_, traffic_); }

  template <typename Request>
  [[nodiscard]] Request request_to(const Location& location) const {
    Request request;
    request.SetBucket(location.bucket);
    if (settings_.requester_pays) request.SetRequestPayer(model::RequestPayer::requester);
    return request;
  }

  // Keys come URL-encoded, since XML cannot carry every character that a key can.
  [[nodiscard]] model::ListObjectsV2Request listing_of(const Location& prefix) const {
    return request_to<model::ListObjectsV2Request>(prefix)
        .WithPrefix(prefix.key)
        .WithEncodingType(model::EncodingType::url);
  }

  // Gives `take` the page at `cursor`, and moves that on. It is empty at the start and the end.
  std::optional<Failure> next_page(
      SdkUse& sdk, model::ListObjectsV2Request request, std::string& cursor,
      const std::function<void(const model::ListObjectsV2Result&)>& take) {
    if (!cursor.empty()) request.SetContinuationToken(cursor);
    const auto ask = [&](const S3Client& client, Exchange& exchange) -> std::optional<Failure> {
      const auto outcome = client.ListObjectsV2(request);
      if (!outcome.IsSuccess()) return diagnose(outcome.GetError(), exchange);
      const model::ListObjectsV2Result& page = outcome.GetResult();
      // The SDK takes any XML, or none, for an empty listing.
      if (page.GetName().empty()) return not_s3();
      const std::string& next = page.GetNextContinuationToken();
      if (page.GetIsTruncated() && (next.empty() || next == cursor)) {
        return Failure{Failure::Kind::kLasting, "the listing breaks off with no way to go on",
                       "The server must support ListObjectsV2."};
      }
      take(page);
      cursor = page.GetIsTruncated() ? next : "";
      return std::nullopt;
    };
    return session(sdk).attempt(sdk, request.GetBucket(), ask);
  }

  std::optional<Failure> examine(SdkUse& sdk, const std::string& url, std::optional<Entry>& found) {
    const Location object(url);
    const auto request = request_to<model::HeadObjectRequest>(object).WithKey(object.key);
    const auto ask = [&](const S3Client& client, Exchange& exchange) -> std::optional<Failure> {
      const auto outcome = client.HeadObject(request);
      if (!outcome.IsSuccess()) return diagnose(outcome.GetError(), exchange);
      const model::HeadObjectResult& head = outcome.GetResult();
      found = Entry{Entry::Kind::kFile, {url, head.GetContentLength(), head.GetETag()}};
      return std::nullopt;
    };
    return session(sdk).attempt(sdk, object.bucket, ask);
  }

  const Settings settings_;
  Traffic& traffic_;
};

}  // namespace
}  // namespace tokenlane::s3

std::unique_ptr<tokenlane::Driver> tokenlane::open_s3(const StorageOptions& options,
                                                      Traffic& traffic) {
  return std::make_unique<s3::S3Driver>(options, traffic);
}
