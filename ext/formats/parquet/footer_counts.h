// How far a footer's statistics can be believed.
#pragma once

#include <cstdint>
#include <string>

#include "catalog/index.h"
#include "formats/parquet/schema.h"

namespace parquet {
class ColumnChunkMetaData;
}

namespace tokenlane {

// Sets the chunk's tokens and documents if the footer proves them, and says whether it does.
bool count_from_footer(const parquet::ColumnChunkMetaData& meta, const std::string& writer,
                       const Leaf& leaf, Chunk& chunk);

// The Chunk::flags that its least and greatest value show.
int32_t flags_from_statistics(const parquet::ColumnChunkMetaData& meta, const Leaf& leaf,
                              Role role);

}  // namespace tokenlane
