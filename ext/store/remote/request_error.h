#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>

namespace tokenlane {

using Seconds = std::chrono::duration<double>;

// Why one attempt failed, whether waiting can help, and what the user can do. It holds no secret.
struct RequestError : std::exception {
  enum class Retry : uint8_t {
    kNever,
    kIfItHasWorked,  // A wrong setting at the start; an outage once any request has succeeded.
    kAlways,
  };

  RequestError(Retry retry, std::string found, std::string advice)
      : retry(retry), found(std::move(found)), advice(std::move(advice)) {}

  Retry retry;
  std::string found;
  std::string advice;
  bool cured = false;  // The cause seems gone, so the next attempt need not wait.
  Seconds hold_off{};  // For how long the server has asked to be sent no request.
};

inline constexpr const char* kCheckServer = "Check the server and the network.";
inline constexpr const char* kStartAgain =
    "Start the job again once nothing writes to the dataset; if the source is a saved index, build "
    "that again first.";

}  // namespace tokenlane
