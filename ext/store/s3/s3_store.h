#pragma once

#include <map>
#include <memory>
#include <string>

#include "store/store.h"

namespace tokenlane {

// The user's `storage_options`, checked and written out as text by the Python layer.
using StorageOptions = std::map<std::string, std::string>;

// Objects under s3:// URLs. Makes no request until it is used. `traffic` must outlive the store.
// Throws ConfigError in a build without the AWS SDK.
std::unique_ptr<Store> open_s3_store(const StorageOptions& options, Traffic& traffic);

// Ends every request and shuts the SDK down, which must happen before the process exits.
void shut_down_s3();

}  // namespace tokenlane
