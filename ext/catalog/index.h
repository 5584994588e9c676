// What is known of a dataset without reading its values: each file's counts and byte ranges.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "catalog/leaf.h"
#include "store/store.h"
#include "support/range.h"

namespace tokenlane {

class Reader;

// One column of one row group. There can be millions, and sidecars hold them byte for byte.
struct Chunk {
  int64_t offset = 0;  // Where its bytes begin in the file.
  int64_t stored_bytes = 0;
  int64_t decompressed_bytes = 0;
  int64_t tokens = 0;
  int32_t rows = 0;
  int32_t documents = 0;  // Rows with at least one token.
  int32_t codec = 0;      // An arrow::Compression::type.
  int32_t flags = 0;

  // What the file's metadata says of the values. These are hints: decoding checks every value.
  static constexpr int32_t kNarrow = 1;     // Each fits in 16 bits.
  static constexpr int32_t kSuspect = 2;    // One cannot be a token.
  static constexpr int32_t kFitsInt32 = 4;  // Each fits in an int32. Only for a table.
  // For a file that does not store where its documents end.
  static constexpr int32_t kOneDocument = 8;
  static constexpr int32_t kDelimited = 16;  // The id in its Hints parts them.
  static constexpr int32_t kUncounted = 32;  // Until a pass, `rows` and `documents` are estimates.

  [[nodiscard]] bool is(int32_t flag) const { return (flags & flag) != 0; }
};

// A point of a chunk that reading can start or stop at, and how much of the chunk comes before it.
struct SeekPoint {
  int64_t offset = 0;  // What the reader needs to start here, such as a byte of the file.
  int64_t tokens = 0;
  int64_t documents = 0;  // Those begun, so a row that runs across the point counts.
  int64_t rows = 0;
  int64_t carried = 0;  // The tokens so far of a row that runs across the point.
};

// Lets a range of a large chunk be read without the rest. It never changes the order.
struct SeekTable {
  std::vector<SeekPoint> points;  // From the chunk's first value to its end.
  bool has_rows = false;          // Without it, only `offset` and `tokens` are known.
};

// Four numbers whose meaning only the file's reader knows.
using Note = std::array<int64_t, 4>;

struct Column {
  std::string name;
  std::string type;  // As Arrow writes it, for people.
  Leaf leaf;
  std::vector<Chunk> chunks;  // One for each row group.
  std::vector<Note> notes;    // Whatever else the reader wants to remember.
  std::map<int32_t, std::shared_ptr<const SeekTable>> seek_tables;  // Built ahead, by row group.
  int32_t width = 1;  // The values of each token. Only a view sets it: see by_token.h.
};

// What the user, or a manifest, says of a file that does not say it itself.
struct Hints {
  int32_t bits = 0;  // Of each id; 0 if not given.
  int32_t is_unsigned = 0;
  // The id that parts documents; at most one of these is not -1.
  int32_t ends_with = -1;
  int32_t starts_with = -1;
  int32_t recorded_eos = -1;

  bool operator==(const Hints&) const = default;
};

// A file to index, and how to read it.
struct ListedFile {
  FileInfo info;
  const Reader* reader = nullptr;
  // One for each of the Format's partners. That of a partner which is not there has no path.
  std::vector<FileInfo> partners;
  Hints hints;

  bool operator==(const ListedFile&) const = default;
};

struct IndexedFile : ListedFile {
  IndexedFile() = default;
  explicit IndexedFile(const ListedFile& listed) : ListedFile(listed) {}

  bool is_data = false;       // If not, the reader found that the file is something else.
  uint64_t content_hash = 0;  // Of enough bytes to tell it from another file of its size.
  int64_t rows = 0;
  std::string writer;
  std::string tokenizer;       // Its name, if the file records it.
  std::string default_column;  // What column=None would choose here; may be empty.
  // The names of all its columns of lists. Empty in an index of version 1 or 2.
  std::vector<std::string> list_columns;
  int64_t recorded_eos = -1;    // The id that `tokenlane tokenize` ended each document with.
  std::vector<Column> columns;  // Those asked for, in that order. None if there are no rows.
  // For best-fit packing: the bins of each block, by the settings that they were counted for.
  std::map<std::string, std::vector<int64_t>> bins;
  // The rows' lengths, for a format in which they cannot be read by range.
  std::vector<uint16_t> kept_lengths;
};

// The files of a source in storage order, with those that turned out not to be data.
struct Index {
  std::vector<std::string> columns;
  std::vector<std::shared_ptr<const IndexedFile>> files;
};

// One chunk, with what it takes to read it and to name it. Valid while its file is.
struct ChunkRef {
  const IndexedFile* file = nullptr;
  int32_t column_number = 0;
  int32_t row_group = 0;

  [[nodiscard]] const Reader& reader() const { return *file->reader; }
  [[nodiscard]] const Column& column() const { return file->columns[column_number]; }
  [[nodiscard]] const Chunk& chunk() const { return column().chunks[row_group]; }
  [[nodiscard]] Range bytes() const {
    return {chunk().offset, chunk().offset + chunk().stored_bytes};
  }
  [[nodiscard]] SeekPoint end() const {
    return {bytes().end, chunk().tokens, chunk().documents, chunk().rows};
  }
  [[nodiscard]] ChunkRef in_column(int32_t number) const { return {file, number, row_group}; }

  // The seek table that the index holds for it, or null.
  [[nodiscard]] const SeekTable* seek_table() const;
  // The number in the file of the row group's first row.
  [[nodiscard]] int64_t first_row() const;
  // `path: column "a"`, and `, row group 3` where the format has them
  [[nodiscard]] std::string name() const;
};

}  // namespace tokenlane
