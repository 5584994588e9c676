// Stands in for the S3 store in a build without the AWS SDK.
#ifndef TOKENLANE_S3

#include "store/s3/s3_store.h"
#include "support/errors.h"

namespace tokenlane {

std::unique_ptr<Store> open_s3_store(const StorageOptions& /*options*/, Traffic& /*traffic*/) {
  throw ConfigError(
      "this build of tokenlane cannot read s3:// URLs, since it was made without the AWS SDK. "
      "Install the conda package: `make conda` in a checkout builds it and prints the "
      "`conda install` command.");
}

void shut_down_s3() {}

}  // namespace tokenlane

#endif
