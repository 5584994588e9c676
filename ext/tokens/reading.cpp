#include "tokens/reading.h"

#include <iterator>

namespace tokenlane {

RowPlace place_of(const IndexedFile& file, int64_t row) {
  const std::vector<Chunk>& chunks = file.columns.at(0).chunks;
  int32_t group = 0;
  for (; group + 1 < std::ssize(chunks) && row >= chunks[group].rows; ++group) {
    row -= chunks[group].rows;
  }
  return {group, static_cast<int32_t>(row)};
}

bool ExcludedRows::has(int64_t row) const {
  const auto after = row_groups.upper_bound(row);
  return rows.contains(row) || (after != row_groups.begin() && row < std::prev(after)->second);
}

void Exclusions::add_row_group(const Blocks& blocks, int64_t file, int32_t row_group) {
  const ChunkRef stored{blocks.stored().files.at(file).get(), 0, row_group};
  const int64_t rows = stored.column().chunks.at(row_group).rows;
  if (rows == 0) return;
  const RowPlace place = place_of(*blocks.index().files[file], stored.first_row());
  chunks_[{file, place.row_group}].row_groups[place.row] = place.row + rows;
}

void Exclusions::add_row(const Blocks& blocks, int64_t file, int64_t row) {
  const RowPlace place = place_of(*blocks.index().files.at(file), row);
  chunks_[{file, place.row_group}].rows.insert(place.row);
}

bool Exclusions::has_all_of(const Block& block) const {
  int64_t rows = 0;
  if (const ExcludedRows* excluded = in(block)) {
    for (const auto& [first, end] : excluded->row_groups) rows += end - first;
  }
  return files_.contains(block.file) || rows == block.chunk.chunk().rows;
}

const ExcludedRows* Exclusions::in(const Block& block) const {
  const auto found = chunks_.find({block.file, block.chunk.row_group});
  return found == chunks_.end() ? nullptr : &found->second;
}

}  // namespace tokenlane
