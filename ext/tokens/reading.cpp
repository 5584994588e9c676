#include "tokens/reading.h"

#include <algorithm>

namespace tokenlane {

RowPlace place_of(const IndexedFile& file, int64_t row) {
  const std::vector<Chunk>& chunks = file.columns.at(0).chunks;
  int32_t group = 0;
  for (; group + 1 < std::ssize(chunks) && row >= chunks[group].rows; ++group) {
    row -= chunks[group].rows;
  }
  return {group, static_cast<int32_t>(row)};
}

void Exclusions::add_row(const Index& index, int64_t file, int64_t row) {
  const RowPlace place = place_of(*index.files.at(file), row);
  std::vector<int32_t>& rows = chunks_[{file, place.row_group}].rows;
  rows.insert(std::ranges::upper_bound(rows, place.row), place.row);
}

bool Exclusions::has_all_of(const Block& block) const {
  const auto found = chunks_.find({block.file, block.chunk.row_group});
  return found != chunks_.end() && found->second.whole;
}

std::span<const int32_t> Exclusions::rows_in(const Block& block) const {
  const auto found = chunks_.find({block.file, block.chunk.row_group});
  return found == chunks_.end() ? std::span<const int32_t>() : found->second.rows;
}

}  // namespace tokenlane
