#include "store/s3/http.h"

#include <aws/core/http/standard/StandardHttpResponse.h>
#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "support/errors.h"
#include "support/mutex.h"

namespace tokenlane::s3 {
namespace {

using Aws::Http::HttpRequest;
using Aws::Http::HttpResponse;
using Clock = std::chrono::steady_clock;

thread_local Exchange* current_exchange = nullptr;

template <auto Free>
struct FreeWith {
  void operator()(auto* pointer) const { Free(pointer); }
};

// curl keeps the socket in the multi handle, whose wait another thread can end.
struct Connection {
  std::unique_ptr<CURLM, FreeWith<curl_multi_cleanup>> multi{curl_multi_init()};
  std::unique_ptr<CURL, FreeWith<curl_easy_cleanup>> easy{curl_easy_init()};
};

// One request and its reply.
class Transfer {
 public:
  Transfer(const Connection& connection, HttpRequest& request, HttpResponse& response)
      : multi_(connection.multi.get()),
        easy_(connection.easy.get()),
        response_(response),
        ranged_(request.HasHeader("range")) {
    const std::optional<Redirect> redirect = std::exchange(exchange_.redirect, std::nullopt);
    if (redirect) redirect->apply_to(request);
    url_ = redirect ? redirect->url : request.GetURIString();
    for (const auto& [name, value] : request.GetHeaders()) {
      const std::string line = value.empty() ? name + ";" : text(name, ": ", value);
      headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
    }
    set(CURLOPT_URL, url_.c_str());
    set(CURLOPT_PATH_AS_IS, 1L);  // In a key, ".." is a name like any other.
    set(CURLOPT_NOBODY, request.GetMethod() == Aws::Http::HttpMethod::HTTP_HEAD ? 1L : 0L);
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_ERRORBUFFER, error_.data());
    set(CURLOPT_WRITEDATA, this);
    set(
        CURLOPT_WRITEFUNCTION, +[](char* bytes, size_t, size_t count, void* self) {
          return static_cast<Transfer*>(self)->take({bytes, count}) ? count : 0;
        });
    curl_multi_add_handle(multi_, easy_);
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    curl_multi_remove_handle(multi_, easy_);
    set(CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  }

  // What went wrong, if no whole reply came.
  std::optional<std::string> run(Seconds read_timeout) {
    const std::stop_token stop = exchange_.sdk.stop();
    const std::stop_callback wake(stop, [&] { curl_multi_wakeup(multi_); });
    auto moved_at = Clock::now();
    size_t moved_to = 0;
    for (int running = 1; !stop.stop_requested();) {
      const CURLMcode code = curl_multi_perform(multi_, &running);
      if (code != CURLM_OK) return curl_multi_strerror(code);
      if (running == 0) return finish();
      if (!connected() || body_bytes_ >= moved_to + RemoteOptions::kLeastProgress) {
        moved_at = Clock::now();
        moved_to = body_bytes_;
      } else if (Clock::now() - moved_at > read_timeout) {
        return text("the reply stalled for ", read_timeout.count(), " s");
      }
      exchange_.sdk.idly([&] { curl_multi_poll(multi_, nullptr, 0, 100, nullptr); });
    }
    return "cancelled";
  }

 private:
  static constexpr size_t kLongestDocument = 1 << 26;  // Far above any page of a listing.

  void set(CURLoption option, auto value) { curl_easy_setopt(easy_, option, value); }

  [[nodiscard]] bool connected() const {
    long sent = 0;
    curl_easy_getinfo(easy_, CURLINFO_REQUEST_SIZE, &sent);
    return sent > 0;
  }

  [[nodiscard]] bool proxy_denies() const {
    long status = 0;
    curl_easy_getinfo(easy_, CURLINFO_HTTP_CONNECTCODE, &status);
    return status == 401 || status == 403 || status == 407;
  }

  void read_head() {
    long status = 0;
    curl_easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &status);
    response_.SetResponseCode(static_cast<Aws::Http::HttpResponseCode>(status));
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(easy_, CURLH_HEADER, -1, header)) != nullptr;) {
      response_.AddHeader(header->name, header->value);
    }
    is_data_ = ranged_ && status / 100 == 2;
  }

  bool take(std::string_view bytes) {
    if (body_bytes_ == 0) {
      read_head();
      if (is_data_ && !exchange_.accepts(response_)) return false;
    }
    body_bytes_ += bytes.size();
    if (!is_data_) return body_bytes_ <= kLongestDocument && response_.GetResponseBody() << bytes;
    if (body_bytes_ > exchange_.into.size()) {
      exchange_.received = 0;
      return false;
    }
    std::memcpy(&exchange_.into[exchange_.received], bytes.data(), bytes.size());
    exchange_.received = body_bytes_;
    return true;
  }

  // Empty unless the reply redirects, to a URL that is as well protected as the request's.
  [[nodiscard]] std::string location() const {
    const char* given = nullptr;
    curl_easy_getinfo(easy_, CURLINFO_REDIRECT_URL, &given);
    const std::string url = given == nullptr ? "" : given;
    const bool safe =
        url.starts_with("https://") || (url.starts_with("http://") && url_.starts_with("http://"));
    return safe ? url : "";
  }

  std::optional<std::string> finish() {
    int left = 0;
    const CURLcode code = curl_multi_info_read(multi_, &left)->data.result;
    if (code == CURLE_OK) {
      if (body_bytes_ == 0) read_head();
      exchange_.location = location();
      return std::nullopt;
    }
    if (code == CURLE_WRITE_ERROR) return "the reply is longer than what was asked for";
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
      exchange_.broke = Exchange::Break::kUntrusted;
    } else if (proxy_denies()) {
      exchange_.broke = Exchange::Break::kProxyDenied;
    } else if (!connected() || code == CURLE_UNSUPPORTED_PROTOCOL) {
      exchange_.broke = Exchange::Break::kNoConnection;
    }
    return error_[0] != '\0' ? error_.data() : curl_easy_strerror(code);
  }

  CURLM* multi_;
  CURL* easy_;
  Exchange& exchange_ = Exchange::current();
  HttpResponse& response_;
  const bool ranged_;
  std::string url_;
  bool is_data_ = false;
  size_t body_bytes_ = 0;
  std::unique_ptr<curl_slist, FreeWith<curl_slist_free_all>> headers_;
  std::array<char, CURL_ERROR_SIZE> error_{};
};

class HttpClient final : public Aws::Http::HttpClient {
 public:
  HttpClient(const Settings& settings, std::string ca_bundle)
      : settings_(settings), ca_bundle_(std::move(ca_bundle)) {}

  std::shared_ptr<HttpResponse> MakeRequest(
      const std::shared_ptr<HttpRequest>& request,
      Aws::Utils::RateLimits::RateLimiterInterface* /*read_limiter*/,
      Aws::Utils::RateLimits::RateLimiterInterface* /*write_limiter*/) const override {
    auto response = std::make_shared<Aws::Http::Standard::StandardHttpResponse>(request);
    Connection connection = take_connection();
    std::optional<std::string> failure = "out of memory or file descriptors (see `ulimit -n`)";
    if (connection.multi && connection.easy) {
      failure = Transfer(connection, *request, *response).run(settings_.read_timeout);
    }
    if (failure) {
      response->SetClientErrorType(Aws::Client::CoreErrors::NETWORK_CONNECTION);
      response->SetClientErrorMessage(*failure);
    } else if (static_cast<int>(response->GetResponseCode()) < 500) {
      // After a server's failure, a new connection may reach a better server.
      const Lock lock(mutex_);
      idle_.push_back(std::move(connection));
    }
    return response;
  }

 private:
  Connection take_connection() const {
    if (const Lock lock(mutex_); !idle_.empty()) {
      Connection connection = std::move(idle_.back());
      idle_.pop_back();
      return connection;
    }
    Connection connection;
    CURL* easy = connection.easy.get();
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);  // Never wait for a name look-up to end.
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, 256L * 1024);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS,
                     std::max(1L, static_cast<long>(settings_.connect_timeout.count() * 1000)));
    if (!ca_bundle_.empty()) curl_easy_setopt(easy, CURLOPT_CAINFO, ca_bundle_.c_str());
    return connection;
  }

  const Settings& settings_;
  const std::string ca_bundle_;
  mutable Mutex mutex_;
  mutable std::vector<Connection> idle_ GUARDED_BY(mutex_);
};

}  // namespace

Exchange::Exchange(SdkUse& sdk) : sdk(sdk) { current_exchange = this; }
Exchange::~Exchange() { current_exchange = nullptr; }
Exchange& Exchange::current() { return *current_exchange; }

std::shared_ptr<Aws::Http::HttpClient> new_http_client(const Settings& settings,
                                                       std::string ca_bundle) {
  return std::make_shared<HttpClient>(settings, std::move(ca_bundle));
}

}  // namespace tokenlane::s3
