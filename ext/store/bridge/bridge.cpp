#include "store/bridge/bridge.h"

#include <fcntl.h>

#include <array>
#include <utility>

#include "store/bridge/call.h"
#include "support/errors.h"

namespace tokenlane {
namespace {

// Each takes three fields: its path, its size or "folder", and its version.
std::vector<Entry> entries_in(Call::Fields fields) {
  std::vector<Entry> entries;
  for (size_t i = 0; i + 2 < fields.size(); i += 3) {
    const bool is_folder = fields[i + 1] == "folder";
    entries.push_back({is_folder ? Entry::Kind::kFolder : Entry::Kind::kFile,
                       {std::move(fields[i]), is_folder ? 0 : std::stoll(fields[i + 1]),
                        std::move(fields[i + 2])}});
  }
  return entries;
}

class Bridge final : public Driver {
 public:
  Bridge(int control, const RemoteOptions& options, Traffic& traffic)
      : control_(::fcntl(control, F_DUPFD_CLOEXEC, 0)),
        read_timeout_(options.read_timeout),
        traffic_(traffic) {}

  std::optional<Entry> find(const std::string& path, std::string& /*cursor*/,
                            const std::stop_token& stop) override {
    std::vector<Entry> found = entries_in(ask({"find", path}, stop).head());
    return found.empty() ? std::nullopt : std::optional(std::move(found[0]));
  }

  Page list(const std::string& folder, bool deep, const std::string& /*cursor*/,
            const std::stop_token& stop) override {
    return {entries_in(ask({deep ? "walk" : "list", folder}, stop).head())};
  }

  void read(Download& download, const std::stop_token& stop) override {
    const FileInfo& file = download.file();
    Call call =
        ask({"read", file.path, file.version, text(download.first()), text(download.last())}, stop);
    const Call::Fields head = call.head();
    if (!download.accepts({head.at(0), head.at(1), head.at(2)})) return;
    const std::span<uint8_t> into = download.missing();
    size_t received = 0;
    try {
      receive_body(call, into, received);
    } catch (const RequestError&) {
      if (received < into.size()) download.keep(received);
      throw;
    }
    download.keep(received);
  }

 private:
  Call ask(Call::Fields request, const std::stop_token& stop) {
    ++traffic_.requests;
    request.push_back(text(read_timeout_.count()));
    return {control_.get(), request, stop};
  }

  void receive_body(Call& call, std::span<uint8_t> into, size_t& received) const {
    Seconds waited{};
    for (size_t moved_to = 0; received < into.size();) {
      const size_t count = call.receive(into.subspan(received), read_timeout_, waited);
      if (count == 0) return;
      received += count;
      if (received >= moved_to + RemoteOptions::kLeastProgress) {
        moved_to = received;
        waited = {};
      }
    }
    std::array<uint8_t, 1> excess{};
    if (call.receive(excess, read_timeout_, waited) > 0) {
      throw RequestError(RequestError::Retry::kAlways,
                         "the reply is longer than what was asked for", kCheckServer);
    }
  }

  const Descriptor control_;
  const Seconds read_timeout_;
  Traffic& traffic_;
};

}  // namespace

std::unique_ptr<Driver> open_bridge(int control, const StorageOptions& options, Traffic& traffic) {
  return std::make_unique<Bridge>(control, RemoteOptions(options), traffic);
}

}  // namespace tokenlane
