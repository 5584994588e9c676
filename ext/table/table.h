// table/ cuts a table into the blocks of rows that the order deals out, and packs rows into padded
// arrays. It is a Packer for prefetch/.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "catalog/reader.h"
#include "prefetch/packer.h"

namespace tokenlane {

// Some rows of one row group.
struct RowBlock {
  ChunkRef chunk;  // Of the first column.
  Range rows;
};

// Immutable, but for its cache, which is safe to share.
class Table {
 public:
  // The index is of Role::kTable. A row group with more than `block_values` values in its columns
  // together is cut evenly by rows. Throws DataError if there is no row, or if a column's type
  // differs between files.
  Table(std::shared_ptr<Store> store, Index index, int64_t block_values);

  [[nodiscard]] Store& store() const { return *store_; }
  [[nodiscard]] const ChunkCache& cache() const { return cache_; }
  [[nodiscard]] const std::shared_ptr<const BlockStarts>& starts() const { return starts_; }
  // The columns of the first file with rows, whose types all the others share.
  [[nodiscard]] const std::vector<Column>& columns() const { return groups_[0].file->columns; }

  [[nodiscard]] const Index& index() const { return index_; }

  // About the most that reading one block takes beside what is kept of it.
  [[nodiscard]] int64_t scratch_bytes() const { return scratch_bytes_; }
  // In all its columns. Four bytes of a string count as one.
  [[nodiscard]] int64_t values() const { return values_; }
  // About what all its chunks take in memory, decompressed.
  [[nodiscard]] int64_t decompressed_bytes() const;

  [[nodiscard]] RowBlock rows_of(int64_t block, Range units) const;

 private:
  struct Group {
    const IndexedFile* file;
    int32_t number;
    int64_t first_block;
  };

  std::shared_ptr<Store> store_;
  Index index_;
  std::vector<Group> groups_;  // The row groups with rows.
  std::shared_ptr<const BlockStarts> starts_;
  int64_t scratch_bytes_ = 0;
  int64_t values_ = 0;
  ChunkCache cache_;
};

}  // namespace tokenlane
