#include "store/storage.h"

#include "store/hedged_store.h"
#include "store/local_store.h"
#include "support/errors.h"

namespace tokenlane {

Storage::Storage() : local_(open_local_store(traffic_)) {}

void Storage::open_s3(const StorageOptions& options) {
  if (!s3_) s3_ = hedged(open_s3_store(options, traffic_));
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

int Storage::requests_in_flight() const { return s3_ ? s3_->requests_in_flight() : 0; }

Store& Storage::store_of(const std::string& path) {
  if (!path.starts_with("s3://")) return *local_;
  if (!s3_) throw ConfigError(text(path, ": this storage was opened for local files only."));
  return *s3_;
}

}  // namespace tokenlane
