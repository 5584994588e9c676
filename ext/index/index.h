// What is known of a dataset without reading its pages: counts and byte ranges from the footers.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "format/leaf.h"
#include "store/store.h"
#include "support/range.h"

namespace tokenlane {

// One column of one row group. There can be millions, and sidecars hold them byte for byte.
struct Chunk {
  int64_t offset = 0;  // Of its first page.
  int64_t stored_bytes = 0;
  int64_t decompressed_bytes = 0;
  int64_t tokens = 0;
  int32_t rows = 0;
  int32_t documents = 0;  // Rows with at least one token.
  int32_t codec = 0;      // An arrow::Compression::type.
  int32_t flags = 0;

  static constexpr int32_t kNarrow = 1;   // The footer says that every value fits in 16 bits.
  static constexpr int32_t kSuspect = 2;  // The footer shows a value that cannot be a token.
};

// The start of a page, and how much of its chunk comes before it.
struct Place {
  int64_t offset = 0;
  int64_t tokens = 0;
  int64_t documents = 0;  // Those begun, so a row that runs into the page counts.
  int64_t rows = 0;
  int64_t carried = 0;  // The tokens so far of a row that runs into the page.
};

// Places in a chunk to start and stop reading at. Only a cache: it never changes the order.
struct PageMap {
  std::vector<Place> places;  // From the first data page to the chunk's end.
  bool has_rows = false;      // Without it, only `offset` and `tokens` are known.
};

// Where Parquet's own page index lies for a chunk; empty if there is none.
struct PageIndex {
  Range offsets;
  Range counts;
};

struct Column {
  std::string name;
  std::string type;  // As Arrow writes it, for people.
  Leaf leaf;
  std::vector<Chunk> chunks;          // One for each row group.
  std::vector<PageIndex> page_index;  // Likewise, but left empty where all chunks are small.
  std::map<int32_t, std::shared_ptr<const PageMap>> page_maps;  // Built ahead, by row group.
};

struct IndexedFile {
  FileInfo info;
  bool is_parquet = false;
  uint64_t footer_hash = 0;
  int64_t rows = 0;
  std::string writer;
  std::string default_column;   // What column=None would choose here; may be empty.
  int64_t recorded_eos = -1;    // The id that `tokenlane tokenize` ended each document with.
  std::vector<Column> columns;  // Those asked for, in that order. None if there are no rows.
  // For best-fit packing: the bins of each block, by the settings that they were counted for.
  std::map<std::string, std::vector<int64_t>> bins;
};

// The files of a source in storage order, with those that turned out not to be Parquet.
struct Index {
  std::vector<std::string> columns;
  std::vector<std::shared_ptr<const IndexedFile>> files;
};

// One chunk, with what it takes to read it and to name it. Valid while its file is.
struct ChunkRef {
  const IndexedFile* file = nullptr;
  int32_t column_number = 0;
  int32_t row_group = 0;

  [[nodiscard]] const Column& column() const { return file->columns[column_number]; }
  [[nodiscard]] const Chunk& chunk() const { return column().chunks[row_group]; }
  [[nodiscard]] Range bytes() const {
    return {chunk().offset, chunk().offset + chunk().stored_bytes};
  }
  [[nodiscard]] Place end() const {
    return {bytes().end, chunk().tokens, chunk().documents, chunk().rows};
  }
  [[nodiscard]] ChunkRef in_column(int32_t number) const { return {file, number, row_group}; }

  // The number in the file of the row group's first row.
  [[nodiscard]] int64_t first_row() const;
  // `path: column "a", row group 3`
  [[nodiscard]] std::string name() const;
  // The message for a page of this chunk that is Malformed.
  [[nodiscard]] std::string damage(int64_t page_offset, const std::exception& cause) const;
};

}  // namespace tokenlane
