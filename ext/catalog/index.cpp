#include "catalog/index.h"

#include "catalog/reader.h"
#include "support/errors.h"

namespace tokenlane {

int64_t ChunkRef::first_row() const {
  int64_t rows = 0;
  for (int32_t group = 0; group < row_group; ++group) rows += column().chunks[group].rows;
  return rows;
}

std::string ChunkRef::name() const {
  const std::string name = text(file->info.path, ": column \"", column().name, '"');
  return reader().format().has_row_groups ? text(name, ", row group ", row_group) : name;
}

const SeekTable* ChunkRef::seek_table() const {
  const auto found = column().seek_tables.find(row_group);
  return found == column().seek_tables.end() ? nullptr : found->second.get();
}

}  // namespace tokenlane
