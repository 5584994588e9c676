#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "store/remote/driver.h"
#include "store/store.h"

namespace tokenlane {

// The registry of schemes, as one store: a URL goes to the store that was added for its scheme, and
// any other path to the disk.
class Storage final : public Store {
 public:
  // Storages that share `traffic` are counted together.
  explicit Storage(std::shared_ptr<Traffic> traffic = std::make_shared<Traffic>());

  // Other threads may be using the storage, but only one may add at a time.
  void add(std::string scheme, std::unique_ptr<Driver> driver, const StorageOptions& options);

  std::optional<Entry> find(const std::string& path, const std::stop_token& stop) override;
  std::vector<Entry> list(const std::string& folder, bool deep,
                          const std::stop_token& stop) override;
  void read(const FileInfo& file, int64_t offset, std::span<uint8_t> into,
            const std::stop_token& stop) override;
  [[nodiscard]] int requests_in_flight() const override;
  [[nodiscard]] bool is_remote(const FileInfo& file) const override;

  [[nodiscard]] const std::shared_ptr<Traffic>& traffic() const { return traffic_; }

 private:
  // A list that only grows, at its head, needs no lock that fork() could copy in a held state.
  struct Scheme {
    std::string name;
    std::unique_ptr<Store> store;
    std::unique_ptr<const Scheme> earlier;
  };

  [[nodiscard]] Store& store_of(const std::string& path) const;

  std::shared_ptr<Traffic> traffic_;
  std::unique_ptr<Store> local_;
  std::unique_ptr<const Scheme> schemes_;
  std::atomic<const Scheme*> latest_ = nullptr;
};

}  // namespace tokenlane
