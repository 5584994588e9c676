// A file's small row groups as fewer and larger ones.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "catalog/index.h"

namespace tokenlane {

// An entry whose row group `i` is the stored ones from `starts[i]` up to `starts[i + 1]`. Rows keep
// their numbers in the file. It is for loading, not for a sidecar.
std::shared_ptr<const IndexedFile> join_row_groups(const std::shared_ptr<const IndexedFile>& stored,
                                                   std::vector<int32_t> starts);

}  // namespace tokenlane
