// The index as a file: in the cache, or inside a run's index. docs/formats.md describes it.
#pragma once

#include <stop_token>
#include <string>

#include "catalog/index.h"
#include "support/byte_reader.h"

namespace tokenlane {

// Whether the file starts as a sidecar of any version.
bool is_sidecar(Store& store, const FileInfo& file, const std::stop_token& stop);

// Throws DataError if the file is damaged or of an unknown version.
Index load_sidecar(Store& store, const FileInfo& file, const std::stop_token& stop);

// An index as bytes, and back. `path` is for messages.
std::vector<uint8_t> encode_sidecar(const Index& index);
Index decode_sidecar(Bytes bytes, const std::string& path);

}  // namespace tokenlane
