#pragma once

#include <optional>
#include <span>
#include <string>

#include "store/remote/request_error.h"
#include "store/store.h"

namespace tokenlane {

// What a reply says of its body, in HTTP's words. What it leaves unsaid is empty.
struct ReplyHead {
  std::string version;
  std::string content_range;
  std::string content_length;
};

// One range of one version of a file, over however many attempts it takes.
class Download {
 public:
  Download(const FileInfo& file, int64_t offset, std::span<uint8_t> into)
      : file_(file), last_(offset + std::ssize(into) - 1), missing_(into) {}

  // What to ask for: the bytes [first, last], which go into `missing`.
  [[nodiscard]] const FileInfo& file() const { return file_; }
  [[nodiscard]] int64_t first() const { return last_ + 1 - std::ssize(missing_); }
  [[nodiscard]] int64_t last() const { return last_; }
  [[nodiscard]] std::span<uint8_t> missing() const { return missing_; }

  // Whether a reply holds just those bytes, of the version that was listed. Ask before its body.
  [[nodiscard]] bool accepts(const ReplyHead& head);

  // The first `count` bytes of `missing` have come, from a reply that was accepted.
  void keep(size_t count) { missing_ = missing_.subspan(count); }

  // After an attempt, throws the RequestError of a reply that was refused or has ended early.
  void check_whole();

 private:
  [[nodiscard]] std::optional<RequestError> objection_to(const ReplyHead& head) const;

  const FileInfo& file_;
  int64_t last_;
  std::span<uint8_t> missing_;
  std::optional<RequestError> objection_;
};

}  // namespace tokenlane
