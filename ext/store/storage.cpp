#include "store/storage.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "store/local_store.h"
#include "support/errors.h"

namespace tokenlane {

Storage::Storage(std::shared_ptr<Traffic> traffic)
    : traffic_(std::move(traffic)), local_(open_local_store(*traffic_)) {}

void Storage::add(std::string scheme, std::unique_ptr<Driver> driver,
                  const StorageOptions& options) {
  auto added = std::make_unique<Scheme>();
  added->name = std::move(scheme);
  added->store = open_remote_store(std::move(driver), options, *traffic_);
  added->earlier = std::move(schemes_);
  schemes_ = std::move(added);
  latest_ = schemes_.get();
}

std::optional<Entry> Storage::find(const std::string& path, const std::stop_token& stop) {
  return store_of(path).find(path, stop);
}

std::vector<Entry> Storage::list(const std::string& folder, bool deep,
                                 const std::stop_token& stop) {
  return store_of(folder).list(folder, deep, stop);
}

void Storage::read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
                   const std::stop_token& stop) {
  if (!into.empty()) store_of(file.path).read(file, offset, into, stop);
}

int Storage::requests_in_flight() const {
  int most = 0;
  for (const Scheme* it = latest_; it != nullptr; it = it->earlier.get()) {
    most = std::max(most, it->store->requests_in_flight());
  }
  return most;
}

bool Storage::is_remote(const FileInfo& file) const { return store_of(file.path).is_remote(file); }

Store& Storage::store_of(const std::string& path) const {
  const size_t end = path.starts_with('/') ? std::string::npos : path.find("://");
  if (end == std::string::npos) return *local_;
  for (const Scheme* it = latest_; it != nullptr; it = it->earlier.get()) {
    if (it->name == std::string_view(path).substr(0, end)) return *it->store;
  }
  throw ConfigError(text(path, ": this storage has no store for such URLs."));
}

}  // namespace tokenlane
