// catalog/ owns what is known of files: the index, its file, and the passes that build and verify
// it. It reaches a file's contents only through the Reader of its format.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "catalog/cells.h"
#include "catalog/chunk_cache.h"
#include "catalog/faults.h"
#include "catalog/slice.h"
#include "support/workspace.h"

namespace tokenlane {

struct WantedColumn {
  std::string name;  // Empty for the default column.
  Role role = Role::kTokens;
};

// How to tell a format's files from others. Python's _catalog/formats.py applies it to a folder.
struct Format {
  std::string name;  // For people and for sidecars, so it never changes.
  // How the names of its data files end.
  std::vector<std::string> suffixes;
  // A partner is a file that belongs with a data file, such as its index. These are the endings
  // that their names have in place of the suffix. The first `required_partners` must be there.
  std::vector<std::string> partners;
  int required_partners = 0;
  // How its data files begin, to tell one that is given by itself under another name.
  std::vector<std::string> magics;
  bool has_row_groups = false;  // If not, a file counts as one row group.
};

// A read whose bytes have been located. Waiting for them and decoding them are separate steps, so
// that they can be the work of different threads. Each step is taken once.
template <typename Result>
class PendingRead {
 public:
  virtual ~PendingRead() = default;

  // The memory that is held from fetch() to decode().
  [[nodiscard]] virtual int64_t fetched_bytes() const = 0;
  // About what decode() needs on top of that, without what the caller keeps.
  [[nodiscard]] virtual int64_t decoding_bytes() const = 0;

  virtual void fetch(Workspace& workspace) = 0;
  // Checks what it reads against the index's counts, and checks every value that it gives.
  virtual Result decode(Workspace& workspace) = 0;
};

// Takes the lengths of the next rows.
using OnLengths = std::function<void(std::span<const int64_t>)>;

// All that tokenlane knows of one format. A reader has no state, so any thread may call any method,
// but must hold no pass of the workspace's scratch gate. The methods throw DataError or
// StorageError. The store and the chunk's file must outlive a PendingRead.
class Reader {
 public:
  explicit Reader(Format format) : format_(std::move(format)) {}
  virtual ~Reader() = default;

  [[nodiscard]] const Format& format() const { return format_; }

  // A file's row groups and their counts. Only the first reader of the registry is shown files that
  // may be something else, which it gives back with `is_data` unset.
  virtual IndexedFile index(Store& store, const ListedFile& file,
                            const std::vector<WantedColumn>& columns,
                            Workspace& workspace) const = 0;
  // The IndexedFile::content_hash that the file has now, in a few small reads.
  virtual uint64_t hash_content(Store& store, const ListedFile& file,
                                Workspace& workspace) const = 0;
  // Whether a column that was loaded from a sidecar is safe to read.
  [[nodiscard]] virtual bool is_sound(const Column& column, const IndexedFile& file) const = 0;
  // A seek table that has rows. It may take a pass over the chunk.
  virtual SeekTable build_seek_table(Store& store, ChunkRef chunk, Workspace& workspace) const = 0;

  // Gives the length of every row, in order and in bounded memory.
  virtual void scan_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                            const OnLengths& on_lengths) const = 0;

  // The lengths of a range of documents. Unless a reader knows better, that takes a whole scan.
  virtual std::vector<int64_t> document_lengths(Store& store, ChunkRef chunk, Range documents,
                                                Workspace& workspace) const;

  // A range's tokens and pieces.
  virtual std::unique_ptr<PendingRead<Slice>> read_tokens(Store& store, const ChunkCache& cache,
                                                          const SliceRequest& request,
                                                          Workspace& workspace) const = 0;
  // Some rows of a column that was indexed for Role::kTable. A format need not have tables.
  virtual std::unique_ptr<PendingRead<Cells>> read_cells(Store& store, const ChunkCache& cache,
                                                         const CellRequest& request,
                                                         Workspace& workspace) const;

  // Decodes the whole chunk in bounded memory. Reports the first fault of each row that has one,
  // and any damage to the bytes.
  virtual void find_faults(Store& store, ChunkRef chunk, Range allowed, Workspace& workspace,
                           const OnFault& report) const = 0;
  // Whether the chunk's writer stored checksums, without which some damage cannot be seen.
  virtual bool has_checksums(Store& /*store*/, ChunkRef /*chunk*/, Workspace& /*workspace*/) const {
    return false;
  }

 private:
  Format format_;
};

// Every format's reader, from formats/registry.cpp. A folder is read by the first that finds data.
std::span<const Reader* const> readers();

// The error for a table in a format that has none.
DataError no_tables(const ListedFile& file);

// Locates, fetches and decodes at once.
Slice read_slice(Store& store, const ChunkCache& cache, const SliceRequest& request,
                 Workspace& workspace);

// The length of every row of the chunk.
std::vector<int64_t> read_row_lengths(Store& store, ChunkRef chunk, Workspace& workspace);

}  // namespace tokenlane
