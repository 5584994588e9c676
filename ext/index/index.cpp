#include "index/index.h"

#include "support/errors.h"

namespace tokenlane {

int64_t ChunkRef::first_row() const {
  int64_t rows = 0;
  for (int32_t group = 0; group < row_group; ++group) rows += column().chunks[group].rows;
  return rows;
}

std::string ChunkRef::name() const {
  return text(file->info.path, ": column \"", column().name, "\", row group ", row_group);
}

std::string ChunkRef::damage(int64_t page_offset, const std::exception& cause) const {
  return text(name(), ": the page at byte ", page_offset, " is damaged: ", cause.what(),
              ". Restore the file or write it again.");
}

}  // namespace tokenlane
