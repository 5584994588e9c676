// How far a footer's statistics can be believed.
#pragma once

#include <cstdint>
#include <string>

#include "index/index.h"
#include "index/schema.h"

namespace parquet {
class ColumnChunkMetaData;
}

namespace tokenlane {

// Sets the chunk's tokens and documents if the footer proves them, and says whether it does.
bool count_from_footer(const parquet::ColumnChunkMetaData& meta, const std::string& writer,
                       const Leaf& leaf, Chunk& chunk);

// Among the flags of a table's chunk: the footer says that every value is an int32.
inline constexpr int32_t kFitsInt32 = 4;

// Chunk::kNarrow, and Chunk::kSuspect or kFitsInt32. All are only hints: decoding checks every
// value.
int32_t flags_from_statistics(const parquet::ColumnChunkMetaData& meta, const Leaf& leaf,
                              Role role);

}  // namespace tokenlane
