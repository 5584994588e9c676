// remote/ makes a Store of anything that can make a request. It retries, hedges, checks each reply
// and pins the version, so that a driver need do none of that.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "store/remote/download.h"
#include "store/remote/options.h"
#include "store/remote/request_error.h"
#include "store/store.h"

namespace tokenlane {

// Each method is one attempt at that of a Store, and throws a RequestError if it fails.
// Any thread may call any method, also after fork().
class Driver {
 public:
  struct Page {
    std::vector<Entry> entries;  // A file of negative size is known only by name, so far.
    std::string next;            // The cursor of the next page. Empty after the last.
  };

  virtual ~Driver() = default;

  // `cursor` starts empty, and is kept from one attempt to the next.
  virtual std::optional<Entry> find(const std::string& path, std::string& cursor,
                                    const std::stop_token& stop) = 0;
  virtual Page list(const std::string& folder, bool deep, const std::string& cursor,
                    const std::stop_token& stop) = 0;
  // It may return early, once the download has refused the reply or the reply has ended.
  virtual void read(Download& download, const std::stop_token& stop) = 0;
};

// `traffic` must outlive the store.
std::unique_ptr<Store> open_remote_store(std::unique_ptr<Driver> driver,
                                         const StorageOptions& options, Traffic& traffic);

}  // namespace tokenlane
