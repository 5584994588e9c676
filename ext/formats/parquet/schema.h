// A file's columns, whichever way the writer laid its lists out.
#pragma once

#include <string>
#include <vector>

#include "catalog/columns.h"

namespace parquet {
class FileMetaData;
}

namespace tokenlane {

struct Schema {
  // How a column is stored: its first leaf, and that leaf's number among the file's.
  struct Stored {
    int leaf_number = -1;
    Leaf leaf;
  };

  // `path` is for messages.
  Schema(const parquet::FileMetaData& footer, std::string path);

  Columns columns;
  std::vector<Stored> stored;  // One for each column.
};

}  // namespace tokenlane
