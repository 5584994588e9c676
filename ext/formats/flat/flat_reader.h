// flat/ reads the formats that are one array of ids. Each describes a file's layout and reads its
// stored boundaries, and this header has what they share.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/arrays/array_reader.h"

namespace tokenlane {

// Where one column's values lie.
struct FlatArray {
  Leaf leaf;
  int64_t offset = 0;
  int64_t partner = -1;  // The number of the partner that holds them, or -1 for the data file.
  bool is_width_guessed = false;  // No file states it, so the ids are checked against it.
};

struct FlatLayout {
  std::string writer;
  std::string tokenizer;
  FlatArray ids;
  int64_t tokens = 0;
  std::map<std::string, FlatArray> aligned;  // The extra columns that it has, by name.
  std::optional<int64_t> rows;               // Unset if it stores no boundaries.
  bool is_unused = false;                    // Its writer made room for tokens, and was given none.
  // For scan_boundaries().
  std::vector<Note> notes;
  std::vector<uint16_t> kept_lengths;
};

class FlatReader : public ArrayReader {
 public:
  using ArrayReader::ArrayReader;

  IndexedFile index(Store& store, const ListedFile& listed,
                    const std::vector<WantedColumn>& columns, Workspace& workspace) const final;
  uint64_t hash_content(Store& store, const ListedFile& file, Workspace& workspace) const final;
  [[nodiscard]] bool is_sound(const Column& column, const IndexedFile& file) const final;
  void scan_rows(Store& store, ChunkRef chunk, const SeekPoint& from, int64_t end_row,
                 Workspace& workspace, const OnLengths& on_lengths) const final;
  void read_values(Store& store, ChunkRef chunk, int64_t first, std::span<uint8_t> into,
                   Workspace& workspace) const final;

  // For a file whose documents a delimiter parts, these go by delimited.h.
  SeekTable build_seek_table(Store& store, ChunkRef chunk, Workspace& workspace) const final;
  void scan_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                    const OnLengths& on_lengths) const final;
  std::vector<int64_t> document_lengths(Store& store, ChunkRef chunk, Range documents,
                                        Workspace& workspace) const final;
  std::unique_ptr<PendingRead<Slice>> read_tokens(Store& store, const ChunkCache& cache,
                                                  const SliceRequest& request,
                                                  Workspace& workspace) const final;

 protected:
  // The rows that scan_boundaries() is asked for.
  struct StoredRows {
    const IndexedFile& file;
    std::span<const Note> notes;  // Those of the layout.
    Range rows;
    int64_t first_token;
    bool is_first_scan;  // It is being indexed, and will be read again before any token is used.

    // Zeros if there is none, as in a damaged sidecar.
    [[nodiscard]] Note note(size_t number) const {
      return number < notes.size() ? notes[number] : Note{};
    }
  };

  // What the user gave as dtype=, if anything.
  static std::optional<Leaf> given_type(const ListedFile& file);
  // A bare array that has `tokens`, as its `partner` says. Its size tells the width of an id.
  static FlatArray array_by_size(const ListedFile& file, int64_t tokens, const FileInfo& partner);
  // Gives the lengths of rows from an array of their ends, as 64-bit numbers from `offset` on.
  static void scan_ends(Store& store, const FileInfo& ends, int64_t offset,
                        const StoredRows& wanted, Workspace& workspace,
                        const OnLengths& on_lengths);

 private:
  // Reads the headers. The sizes of the files are checked against what it returns.
  virtual FlatLayout describe(Store& store, const ListedFile& file, Workspace& workspace) const = 0;
  // As scan_rows(), for a layout that has rows.
  virtual void scan_boundaries(Store& store, const StoredRows& wanted, Workspace& workspace,
                               const OnLengths& on_lengths) const = 0;

  void count_rows(Store& store, IndexedFile& file, const FlatLayout& layout,
                  Workspace& workspace) const;
};

}  // namespace tokenlane
