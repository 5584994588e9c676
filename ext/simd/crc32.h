#pragma once

#include <cstdint>

#include "support/byte_reader.h"

namespace tokenlane {

// The checksum of gzip and of Parquet's pages.
uint32_t crc32_of(Bytes bytes);

}  // namespace tokenlane
