// Reading some rows of one column of a table. As with a SliceReader, waiting for bytes and decoding
// them are separate steps.
#pragma once

#include <cstdint>

#include "format/byte_reader.h"
#include "table/cells.h"
#include "table/table.h"

namespace tokenlane {

// The size that the chunk's values are held in, if its footer is right.
int held_bytes(const ChunkRef& chunk);

// All steps throw DataError or StorageError. The table must outlive the reader.
class ColumnReader {
 public:
  // Finds the pages, which may mean building a row map: hold no pass of the scratch gate.
  ColumnReader(const Table& table, ChunkRef chunk, Range rows, Workspace& workspace);

  // Held from fetch() to decode().
  [[nodiscard]] int64_t fetched_bytes() const { return extent_.bytes(); }
  // About what decode() needs, its result included.
  [[nodiscard]] int64_t decoding_bytes() const;

  void fetch(Workspace& workspace);
  Cells decode(Workspace& workspace);

 private:
  template <typename Held>
  Cells decode_as(const Buffer& bytes, Workspace& workspace) const;
  [[nodiscard]] int64_t likely_items() const;
  // Makes room in `values` for `items`, and keeps the first `kept`.
  template <typename Held>
  void reserve(Buffer& values, int64_t kept, int64_t items, BufferPool& pool) const;
  // Where in the file the fetched bytes that are still to be decoded begin.
  [[nodiscard]] int64_t offset_of(Bytes rest) const;

  Store& store_;
  ChunkRef chunk_;
  Range rows_;
  RowExtent extent_;
  Buffer bytes_;  // The dictionary, then the pages.
};

}  // namespace tokenlane
