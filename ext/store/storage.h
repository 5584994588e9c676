#pragma once

#include <memory>

#include "store/s3/s3_store.h"
#include "store/store.h"

namespace tokenlane {

// All the stores of one loader behind one interface: each path goes to the store that it names.
class Storage final : public Store {
 public:
  Storage();

  // Allows s3:// paths from now on. Call it before other threads use the storage.
  void open_s3(const StorageOptions& options);

  std::optional<Entry> find(const std::string& path, const std::stop_token& stop) override;
  std::vector<Entry> list(const std::string& folder, bool deep,
                          const std::stop_token& stop) override;
  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& stop) override;
  [[nodiscard]] int requests_in_flight() const override;

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }

 private:
  Store& store_of(const std::string& path);

  Traffic traffic_;
  std::unique_ptr<Store> local_;
  std::unique_ptr<Store> s3_;
};

}  // namespace tokenlane
