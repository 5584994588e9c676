// s3/ is the driver for s3: URLs, on the AWS SDK. A build without TOKENLANE_S3 leaves it out.
#pragma once

#include <memory>

#include "store/remote/driver.h"

namespace tokenlane {

// Makes no request until it is used. `traffic` must outlive the driver.
std::unique_ptr<Driver> open_s3(const StorageOptions& options, Traffic& traffic);

// Ends every request and shuts the SDK down, which must happen before the process exits.
void shut_down_s3();

}  // namespace tokenlane
