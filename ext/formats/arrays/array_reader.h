// arrays/ is a Reader for any format that stores a column's values as plain arrays, and a file as
// one row group. Such a format only has to index a file, give its rows' lengths, and find its
// values' bytes.
#pragma once

#include <cstdint>
#include <span>

#include "catalog/reader.h"
#include "formats/arrays/stored_values.h"

namespace tokenlane {

class ArrayReader : public Reader {
 public:
  using Reader::Reader;

  // Gives the lengths of the rows from the seek point `from` up to row `end_row`, a few at a time.
  // None may be negative.
  virtual void scan_rows(Store& store, ChunkRef chunk, const SeekPoint& from, int64_t end_row,
                         Workspace& workspace, const OnLengths& on_lengths) const = 0;
  // Fills `into` with the chunk's values from number `first` on, width_of() bytes each. It may use
  // Chunk::decompressed_bytes of memory on the way.
  virtual void read_values(Store& store, ChunkRef chunk, int64_t first, std::span<uint8_t> into,
                           Workspace& workspace) const = 0;

  // The stored bytes of a range of the chunk's values.
  Buffer fetch_values(Store& store, ChunkRef chunk, Range tokens, Workspace& workspace) const;

  // The rest of a Reader follows from those two.
  uint64_t hash_content(Store& store, const ListedFile& file, Workspace& workspace) const override;
  [[nodiscard]] bool is_sound(const Column& column, const IndexedFile& file) const override;
  SeekTable build_seek_table(Store& store, ChunkRef chunk, Workspace& workspace) const override;
  void scan_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                    const OnLengths& on_lengths) const override;
  std::vector<int64_t> document_lengths(Store& store, ChunkRef chunk, Range documents,
                                        Workspace& workspace) const override;
  std::unique_ptr<PendingRead<Slice>> read_tokens(Store& store, const ChunkCache& cache,
                                                  const SliceRequest& request,
                                                  Workspace& workspace) const override;
  void find_faults(Store& store, ChunkRef chunk, Range allowed, Workspace& workspace,
                   const OnFault& report) const override;

 protected:
  // The first step of index(): the entry with its content hash. Refuses a table.
  IndexedFile begin_index(Store& store, const ListedFile& listed,
                          const std::vector<WantedColumn>& columns, Workspace& workspace) const;
  // Its last step, for each column: reads the first values, sets the flags that they suggest, and
  // returns them.
  Buffer sample(Store& store, IndexedFile& file, int32_t column, Workspace& workspace) const;
};

// Is shown a chunk's rows in order, and gives its counts and its seek table.
class RowCounter {
 public:
  explicit RowCounter(const FileInfo& file) : file_(file) {}

  [[nodiscard]] const SeekPoint& reached() const { return reached_; }

  // Throws DataError past the limits of a row group.
  void add(std::span<const int64_t> lengths);
  // Puts a seek point before the next row.
  void mark() { rows_to_next_point_ = 0; }
  // Sets the counts and the seek table of the column's one chunk.
  void finish(Column& column) &&;

 private:
  const FileInfo& file_;
  SeekTable table_{.has_rows = true};
  SeekPoint reached_;
  int64_t rows_to_next_point_ = 0;
};

DataError too_large_for_a_row_group(const FileInfo& file);

}  // namespace tokenlane
