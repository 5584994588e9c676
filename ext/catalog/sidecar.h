// The index as a file: the cache, and what `tokenlane index` writes. docs/formats.md describes it.
#pragma once

#include <stop_token>
#include <string>

#include "catalog/index.h"
#include "support/byte_reader.h"

namespace tokenlane {

// Replaces `path` by atomic rename, so readers and other writers never see a part. Throws
// StorageError.
void save_sidecar(const Index& index, const std::string& path);

// Whether the file starts as a sidecar of any version.
bool is_sidecar(Store& store, const FileInfo& file, const std::stop_token& stop);

// Throws DataError if the file is damaged or of an unknown version.
Index load_sidecar(Store& store, const FileInfo& file, const std::stop_token& stop);

// The same as bytes, for a sidecar inside another file. `path` is for messages.
std::vector<uint8_t> encode_sidecar(const Index& index);
Index decode_sidecar(Bytes bytes, const std::string& path);

}  // namespace tokenlane
