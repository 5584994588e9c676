#include "store/s3/s3_store.h"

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

[[noreturn]] void fail(const std::string& url, const char* action, const Failure& failure) {
  throw StorageError(text(url, ": cannot ", action, ": ", failure.found, ". ", failure.advice));
}

// Servers differ in whether they quote an ETag, and proxies mark it as weak.
std::string bare(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// Whether a successful reply holds just the bytes [first, last] of the object that was listed.
std::optional<Failure> check_range(const Aws::Http::HttpResponse& reply, const FileInfo& file,
                                   int64_t first, int64_t last) {
  const auto header = [&](const char* name) {
    return reply.HasHeader(name) ? reply.GetHeader(name) : "";
  };
  // Not every server heeds If-Match.
  const std::string etag = bare(header("etag"));
  if (!etag.empty() && !file.version.empty() && etag != bare(file.version)) {
    return object_changed("its ETag differs");
  }
  const std::string range = header("content-range");
  const std::string wanted = text("bytes ", first, "-", last, "/", file.size);
  const bool whole = range.empty() && first == 0 && last + 1 == file.size &&
                     header("content-length") == std::to_string(file.size);
  if (range == wanted || whole) return std::nullopt;
  return bad_reply(text("the reply's Content-Range is \"", range, "\", not \"", wanted, "\""));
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

class S3Store final : public Store {
 public:
  S3Store(const StorageOptions& options, Traffic& traffic)
      : settings_(options), traffic_(traffic) {}
  S3Store(const S3Store&) = delete;
  S3Store& operator=(const S3Store&) = delete;
  ~S3Store() override { drop_kept(this); }

  // A folder is any name that keys start with. It wins over an object of the same name, which is
  // how some tools mark one.
  std::optional<Entry> find(const std::string& path, const std::stop_token& stop) override {
    SdkUse sdk(stop);
    const std::string folder = path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
    const Location inside(folder + "/");
    bool is_folder = inside.key.empty();
    const auto unlisted = each_page(sdk, listing_of(inside).WithMaxKeys(1), [&](const auto& page) {
      is_folder = is_folder || !page.GetContents().empty();
      return !is_folder;
    });
    if (!unlisted && is_folder) return Entry{Entry::Kind::kFolder, {.path = folder}};

    // One may be allowed to read an object but not to list.
    std::optional<Entry> object;
    if (!is_folder && folder == path && (!unlisted || unlisted->kind == Failure::Kind::kDenied)) {
      const auto failure = examine(sdk, path, object);
      if (failure && failure->kind != Failure::Kind::kMissing && !unlisted)
        fail(path, "examine it", *failure);
    }
    if (unlisted && !object) fail(path, "list it", *unlisted);
    return object;
  }

  std::vector<Entry> list(const std::string& folder, bool deep,
                          const std::stop_token& stop) override {
    SdkUse sdk(stop);
    const Location inside(folder + "/");
    model::ListObjectsV2Request request = listing_of(inside);
    if (!deep) request.SetDelimiter("/");
    std::vector<Entry> entries;
    const auto failure = each_page(sdk, request, [&](const auto& page) {
      add_entries(page, inside, entries);
      return true;
    });
    if (failure) fail(folder, "list it", *failure);
    return entries;
  }

  // After a break, only the bytes still missing are asked for.
  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& stop) override {
    SdkUse sdk(stop);
    const Location object(file.path);
    const int64_t last = offset + std::ssize(into) - 1;
    auto request = request_to<model::GetObjectRequest>(object).WithKey(object.key);
    // A weak ETag never satisfies If-Match, so only the check of the reply's ETag pins it.
    if (!file.version.empty() && !file.version.starts_with("W/")) request.SetIfMatch(file.version);

    const auto attempt = [&](const S3Client& client, Exchange& exchange) -> std::optional<Failure> {
      const int64_t first = last + 1 - std::ssize(into);
      std::optional<Failure> mismatch;
      exchange.into = into;
      exchange.accepts = [&](const Aws::Http::HttpResponse& reply) {
        mismatch = check_range(reply, file, first, last);
        return !mismatch;
      };
      const auto outcome = client.GetObject(request.WithRange(text("bytes=", first, "-", last)));
      traffic_.bytes_read += static_cast<int64_t>(exchange.received);
      into = into.subspan(exchange.received);
      if (mismatch || into.empty()) return mismatch;
      if (outcome.IsSuccess()) return bad_reply("the reply ended early");
      return diagnose(outcome.GetError(), exchange);
    };
    if (const auto failure = session(sdk).persist(sdk, object.bucket, attempt)) {
      fail(file.path, "read it", *failure);
    }
  }

  [[nodiscard]] int requests_in_flight() const override { return settings_.requests_in_flight; }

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

  // Calls `take` until it returns false or the listing ends. A page before the last may be empty.
  std::optional<Failure> each_page(
      SdkUse& sdk, model::ListObjectsV2Request request,
      const std::function<bool(const model::ListObjectsV2Result&)>& take) {
    bool more = true;
    const auto attempt = [&](const S3Client& client, Exchange& exchange) -> std::optional<Failure> {
      const auto outcome = client.ListObjectsV2(request);
      if (!outcome.IsSuccess()) return diagnose(outcome.GetError(), exchange);
      const model::ListObjectsV2Result& page = outcome.GetResult();
      // The SDK takes any XML, or none, for an empty listing.
      if (page.GetName().empty()) return not_s3();
      const std::string& next = page.GetNextContinuationToken();
      if (page.GetIsTruncated() && (next.empty() || next == request.GetContinuationToken())) {
        return Failure{Failure::Kind::kLasting, "the listing breaks off with no way to go on",
                       "The server must support ListObjectsV2."};
      }
      more = take(page) && page.GetIsTruncated();
      request.SetContinuationToken(next);
      return std::nullopt;
    };
    std::optional<Failure> failure;
    while (more && !failure) failure = session(sdk).persist(sdk, request.GetBucket(), attempt);
    return failure;
  }

  std::optional<Failure> examine(SdkUse& sdk, const std::string& url, std::optional<Entry>& found) {
    const Location object(url);
    const auto request = request_to<model::HeadObjectRequest>(object).WithKey(object.key);
    const auto attempt = [&](const S3Client& client, Exchange& exchange) -> std::optional<Failure> {
      const auto outcome = client.HeadObject(request);
      if (!outcome.IsSuccess()) return diagnose(outcome.GetError(), exchange);
      const model::HeadObjectResult& head = outcome.GetResult();
      found = Entry{Entry::Kind::kFile, {url, head.GetContentLength(), head.GetETag()}};
      return std::nullopt;
    };
    return session(sdk).persist(sdk, object.bucket, attempt);
  }

  const Settings settings_;
  Traffic& traffic_;
};

}  // namespace
}  // namespace tokenlane::s3

std::unique_ptr<tokenlane::Store> tokenlane::open_s3_store(const StorageOptions& options,
                                                           Traffic& traffic) {
  return std::make_unique<s3::S3Store>(options, traffic);
}
