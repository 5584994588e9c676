#pragma once

#include <charconv>
#include <map>
#include <string>

#include "store/remote/request_error.h"

namespace tokenlane {

// The user's `storage_options`, checked and written out as text by the Python layer.
using StorageOptions = std::map<std::string, std::string>;

inline std::string word_in(const StorageOptions& options, const char* name) {
  const auto found = options.find(name);
  return found == options.end() ? "" : found->second;
}

template <typename Number>
Number number_in(const StorageOptions& options, const char* name, Number otherwise) {
  const std::string digits = word_in(options, name);
  std::from_chars(digits.data(), digits.data() + digits.size(), otherwise);
  return otherwise;
}

// The options that every remote store takes, with their defaults.
struct RemoteOptions {
  explicit RemoteOptions(const StorageOptions& options)
      : read_timeout(number_in(options, "read_timeout", 20.0)),
        retry_time(number_in(options, "retry_seconds", 300.0)),
        requests_in_flight(number_in(options, "requests_in_flight", 16)) {}

  // A reply that moves on by less than this in `read_timeout` has stalled.
  static constexpr size_t kLeastProgress = 1024;

  Seconds read_timeout;
  Seconds retry_time;
  int requests_in_flight;
};

}  // namespace tokenlane
