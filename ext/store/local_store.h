#pragma once

#include <memory>

#include "store/store.h"

namespace tokenlane {

// Files on a mounted file system. No descriptor stays open between calls, so any number of files
// works under any `ulimit -n`. `traffic` must outlive the store.
std::unique_ptr<Store> open_local_store(Traffic& traffic);

}  // namespace tokenlane
