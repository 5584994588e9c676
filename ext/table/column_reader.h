// Reading some rows of one column of a table. As with a SliceReader, waiting for bytes and decoding
// them are separate steps.
#pragma once

#include <cstdint>

#include "format/byte_reader.h"
#include "table/cells.h"
#include "table/kept_pages.h"
#include "table/table.h"

namespace tokenlane {

// The size that the chunk's values are held in, if its footer is right.
int held_bytes(const ChunkRef& chunk);

// All steps throw DataError or StorageError. The table must outlive the reader.
class ColumnReader {
 public:
  // Finds the pages, among the `kept` ones unless that is null. That may mean a pass over them:
  // hold no pass of the scratch gate.
  ColumnReader(const Table& table, KeptPages* kept, ChunkRef chunk, Range rows,
               Workspace& workspace);

  // Held from fetch() to decode().
  [[nodiscard]] int64_t fetched_bytes() const { return extent_.bytes(); }
  // About what decode() needs, its result included.
  [[nodiscard]] int64_t decoding_bytes() const;

  void fetch(Workspace& workspace);
  Cells decode(Workspace& workspace);

 private:
  template <typename Held>
  Cells decode_fetched(const Buffer& bytes, Workspace& workspace) const;
  template <typename Held>
  Cells decode_kept(Workspace& workspace) const;
  // Where in the file the fetched bytes that are still to be decoded begin.
  [[nodiscard]] int64_t offset_of(Bytes rest) const;

  Store& store_;
  ChunkRef chunk_;
  Range rows_;
  const KeptChunk* kept_;
  RowExtent extent_;  // Empty if the chunk is kept.
  Buffer bytes_;      // The dictionary, then the pages.
};

}  // namespace tokenlane
