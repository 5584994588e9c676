// parquet/ reads Parquet. Arrow parses its footers, decompresses, and decodes the rare encodings.
//
// A chunk is stored as pages: perhaps a dictionary, then data pages. A data page has levels, which
// say where rows begin and which items are null, and then values.
#pragma once

#include "catalog/reader.h"

namespace tokenlane {

std::unique_ptr<Reader> make_parquet_reader();

}  // namespace tokenlane
