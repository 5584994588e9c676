// ipc/ reads Arrow's files and streams, which Hugging Face datasets and Feather are.
//
// A file is a schema, then record batches: a few thousand rows of every column, each column as a
// few plain buffers. Indexing notes where the buffers of each batch lie, so that reading goes by
// range.
#pragma once

#include <memory>

#include "catalog/reader.h"

namespace tokenlane {

std::unique_ptr<Reader> make_ipc_reader();

}  // namespace tokenlane
