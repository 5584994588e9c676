// The header of NumPy's .npy files.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "catalog/leaf.h"
#include "store/store.h"
#include "support/workspace.h"

namespace tokenlane {

struct NpyHeader {
  Leaf leaf;
  int64_t offset = 0;          // Of the first value.
  std::vector<int64_t> shape;  // One or two numbers.
  int64_t values = 0;
};

// Nothing if the file does not start as NumPy's. Throws DataError unless it holds little-endian
// numbers or booleans, row after row.
std::optional<NpyHeader> read_npy_header(Store& store, const FileInfo& file,
                                         const Workspace& workspace);

}  // namespace tokenlane
