// Small reads of a file whose metadata may point anywhere.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "store/store.h"
#include "support/byte_reader.h"
#include "support/range.h"
#include "support/workspace.h"

namespace tokenlane {

// `path: is damaged: cause. Restore the file or write it again.`
template <typename... Words>
DataError damaged(const FileInfo& file, const Words&... cause) {
  return DataError{
      text(file.path, ": is damaged: ", cause..., ". Restore the file or write it again.")};
}

// These throw DataError if the range does not lie in the file.
void read_into(Store& store, const FileInfo& file, int64_t offset, std::span<uint8_t> into,
               const Workspace& workspace);
std::vector<uint8_t> read_range(Store& store, const FileInfo& file, Range range,
                                const Workspace& workspace);

// The first `count` bytes, or as many as there are.
inline std::vector<uint8_t> read_head(Store& store, const FileInfo& file, int64_t count,
                                      const Workspace& workspace) {
  return read_range(store, file, {0, std::min(count, file.size)}, workspace);
}

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace tokenlane
