#pragma once

#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "store/remote/request_error.h"

namespace tokenlane {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

// One request to the bridge's server, and its reply. To destroy it is to cancel the request.
// Any wait throws a RequestError once its time is up, and Cancelled once `stop` is requested.
class Call {
 public:
  using Fields = std::vector<std::string>;

  // Returns once the server has taken the request.
  Call(int control, const Fields& request, std::stop_token stop);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // What the reply begins with. Throws what the server says instead, if it failed.
  Fields head();

  // Some more of the reply's body, or 0 at its end. `waited` grows by the time that this took.
  size_t receive(std::span<uint8_t> into, Seconds limit, Seconds& waited);

 private:
  struct Ends {
    int ours, theirs;
  };
  static Ends connected_ends();
  Call(Ends ends, int control, const Fields& request, std::stop_token stop);

  void send(int control, const std::string& message, int reply_end);
  Fields receive_fields(Seconds limit);
  void wait_for(int socket, short event, Seconds limit, Seconds& waited) const;

  Descriptor socket_;
  std::stop_token stop_;
  Seconds time_for_head_{};
};

}  // namespace tokenlane
