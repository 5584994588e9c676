#include "store/bridge/call.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "support/errors.h"

namespace tokenlane {
namespace {

using Retry = RequestError::Retry;

// The server first imports its driver, which is slow on a cluster's file system.
constexpr Seconds kTimeToTake{120};
constexpr int kMillisecondsBetweenStops = 20;

RequestError out_of_resources(int code) {
  return {Retry::kIfItHasWorked, std::generic_category().message(code),
          "The store is not at fault. Raise `ulimit -n`, or lower requests_in_flight."};
}

}  // namespace

Descriptor::~Descriptor() { ::close(number_); }

Call::Ends Call::connected_ends() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw out_of_resources(errno);
  }
  return {ends[0], ends[1]};
}

Call::Call(int control, const Fields& request, std::stop_token stop)
    : Call(connected_ends(), control, request, std::move(stop)) {}

Call::Call(Ends ends, int control, const Fields& request, std::stop_token stop)
    : socket_(ends.ours), stop_(std::move(stop)) {
  std::string message;
  for (const std::string& field : request) message.append(field).push_back('\0');
  send(control, message, Descriptor(ends.theirs).get());
  time_for_head_ = Seconds(std::stoi(receive_fields(kTimeToTake).at(0)) / 1000.0);
}

// A forked child may hold the socket too, so that to close it would tell the server nothing.
Call::~Call() { ::shutdown(socket_.get(), SHUT_RDWR); }

Call::Fields Call::head() {
  Fields fields = receive_fields(time_for_head_);
  const std::string outcome = fields.at(0);
  fields.erase(fields.begin());
  if (outcome == "done") return fields;
  if (outcome == "misconfigured") throw ConfigError(fields.at(0));
  RequestError failure(static_cast<Retry>(std::stoi(fields.at(0))), fields.at(1), fields.at(2));
  failure.cured = fields.at(3) == "True";
  failure.hold_off = Seconds(std::stoi(fields.at(4)));
  throw failure;  // NOLINT(misc-throw-by-value-catch-by-reference)
}

size_t Call::receive(std::span<uint8_t> into, Seconds limit, Seconds& waited) {
  while (true) {
    if (stop_.stop_requested()) throw Cancelled();
    const ssize_t count = ::recv(socket_.get(), into.data(), into.size(), MSG_DONTWAIT);
    if (count >= 0 || (errno != EAGAIN && errno != EINTR)) return std::max<ssize_t>(count, 0);
    wait_for(socket_.get(), POLLIN, limit, waited);
  }
}

void Call::send(int control, const std::string& message, int reply_end) {
  iovec body{const_cast<char*>(message.data()), message.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> rights{};
  const msghdr envelope{.msg_iov = &body,
                        .msg_iovlen = 1,
                        .msg_control = rights.data(),
                        .msg_controllen = rights.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&envelope);
  *header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &reply_end, sizeof(int));

  Seconds waited{};
  while (::sendmsg(control, &envelope, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
    if (errno == EPIPE || errno == ECONNRESET) {
      throw RequestError(
          Retry::kNever, "the process that runs its fsspec driver has ended",
          "It may have been killed, or have run out of memory. Make the loader again, "
          "and resume it from this one's checkpoint().");
    }
    if (errno != EAGAIN && errno != EINTR) throw out_of_resources(errno);
    wait_for(control, POLLOUT, kTimeToTake, waited);
  }
}

Call::Fields Call::receive_fields(Seconds limit) {
  Seconds waited{};
  const auto fill = [&](void* bytes, size_t size) {
    for (std::span into(static_cast<uint8_t*>(bytes), size); !into.empty();) {
      const size_t count = receive(into, limit, waited);
      if (count == 0) throw out_of_resources(ECONNRESET);  // The server had no descriptor for it.
      into = into.subspan(count);
    }
  };
  uint64_t size = 0;
  fill(&size, sizeof(size));
  std::string joined(size, '\0');
  fill(joined.data(), size);
  Fields fields;
  for (size_t at = 0; at < size; at += fields.back().size() + 1) fields.emplace_back(&joined[at]);
  return fields;
}

void Call::wait_for(int socket, short event, Seconds limit, Seconds& waited) const {
  if (stop_.stop_requested()) throw Cancelled();
  if (waited > limit) {
    throw RequestError(Retry::kAlways, text("the reply stalled for ", limit.count(), " s"),
                       kCheckServer);
  }
  const auto start = std::chrono::steady_clock::now();
  pollfd watched{.fd = socket, .events = event};
  ::poll(&watched, 1, kMillisecondsBetweenStops);
  waited += std::chrono::steady_clock::now() - start;
}

}  // namespace tokenlane
