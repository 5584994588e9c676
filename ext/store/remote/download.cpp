#include "store/remote/download.h"

#include <utility>

#include "support/errors.h"

namespace tokenlane {
namespace {

// Servers differ in whether they quote an ETag, and proxies mark it as weak.
std::string bare(std::string version) {
  if (version.starts_with("W/")) version.erase(0, 2);
  std::erase(version, '"');
  return version;
}

RequestError changed(const std::string& evidence) {
  return {RequestError::Retry::kNever, text("it changed since it was listed: ", evidence),
          kStartAgain};
}

}  // namespace

bool Download::accepts(const ReplyHead& head) {
  objection_ = objection_to(head);
  return !objection_;
}

void Download::check_whole() {
  if (auto objection = std::exchange(objection_, std::nullopt)) throw std::move(*objection);
  if (!missing_.empty()) {
    throw RequestError(RequestError::Retry::kAlways, "the reply ended early", kCheckServer);
  }
}

std::optional<RequestError> Download::objection_to(const ReplyHead& head) const {
  // Not every server heeds a request for one version.
  if (!head.version.empty() && !file_.version.empty() &&
      bare(head.version) != bare(file_.version)) {
    return changed("its version differs");
  }
  const std::string& range = head.content_range;
  const std::string size = std::to_string(file_.size);
  const std::string size_now = range.substr(range.rfind('/') + 1);
  if (!size_now.empty() && size_now != "*" && size_now != size) return changed("its size differs");

  const std::string wanted = text("bytes ", first(), "-", last_, "/", size);
  const bool whole = range.empty() && std::ssize(missing_) == file_.size;
  if (range == wanted || (whole && head.content_length == size)) return std::nullopt;
  return RequestError(RequestError::Retry::kAlways,
                      text("the reply's Content-Range is \"", range, "\", not \"", wanted, "\""),
                      kCheckServer);
}

}  // namespace tokenlane
