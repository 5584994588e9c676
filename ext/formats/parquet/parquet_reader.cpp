#include "formats/parquet/parquet_reader.h"

#include <algorithm>

#include "formats/parquet/cell_read.h"
#include "formats/parquet/footer.h"
#include "formats/parquet/inspect.h"
#include "formats/parquet/level_scan.h"
#include "formats/parquet/page_index.h"
#include "formats/parquet/page_map.h"
#include "formats/parquet/page_stream.h"
#include "formats/parquet/token_read.h"

namespace tokenlane {
namespace {

bool lies_in_file(const Chunk& chunk, int64_t size) {
  return chunk.offset <= size && chunk.stored_bytes <= size - chunk.offset;
}

bool lies_in_chunk(const SeekTable& table, const Chunk& chunk) {
  const auto backwards = [](const SeekPoint& a, const SeekPoint& b) {
    return a.offset >= b.offset;
  };
  return table.points.front().offset >= chunk.offset &&
         table.points.back().offset == chunk.offset + chunk.stored_bytes &&
         std::ranges::adjacent_find(table.points, backwards) == table.points.end();
}

class ParquetReader final : public Reader {
 public:
  // It has no suffixes, since a footer tells it under any name.
  ParquetReader() : Reader({.name = "Parquet", .has_row_groups = true}) {}

  IndexedFile index(Store& store, const ListedFile& file, const std::vector<WantedColumn>& columns,
                    Workspace& workspace) const override {
    return index_file(store, file, columns, workspace);
  }

  uint64_t hash_content(Store& store, const ListedFile& file, Workspace& workspace) const override {
    return hash_footer(store, file.info, workspace);
  }

  [[nodiscard]] bool is_sound(const Column& column, const IndexedFile& file) const override {
    const auto in_file = [&](const Note& note) {
      const auto [offsets, counts] = std::bit_cast<PageIndex>(note);
      return Range{0, file.info.size}.covers(offsets) && Range{0, file.info.size}.covers(counts);
    };
    const Leaf& leaf = column.leaf;
    return leaf.physical_type >= 0 && leaf.physical_type < 8 && leaf.max_repetition >= 0 &&
           leaf.max_definition >= leaf.max_repetition && leaf.item_definition >= 0 &&
           leaf.item_definition <= leaf.max_definition &&
           (column.notes.empty() || column.notes.size() == column.chunks.size()) &&
           std::ranges::all_of(column.notes, in_file) &&
           std::ranges::all_of(
               column.chunks,
               [&](const Chunk& it) {
                 return lies_in_file(it, file.info.size) && !it.is(Chunk::kUncounted);
               }) &&
           std::ranges::all_of(
               column.seek_tables,
               [&](const auto& it) { return lies_in_chunk(*it.second, column.chunks[it.first]); });
  }

  SeekTable build_seek_table(Store& store, ChunkRef chunk, Workspace& workspace) const override {
    return build_page_map(store, chunk, true, workspace).table;
  }

  void scan_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                    const OnLengths& on_lengths) const override {
    scan_row_lengths(store, chunk, workspace, on_lengths);
  }

  std::unique_ptr<PendingRead<Slice>> read_tokens(Store& store, const ChunkCache& cache,
                                                  const SliceRequest& request,
                                                  Workspace& workspace) const override {
    return read_parquet_tokens(store, cache, request, workspace);
  }

  std::unique_ptr<PendingRead<Cells>> read_cells(Store& store, const ChunkCache& cache,
                                                 const CellRequest& request,
                                                 Workspace& workspace) const override {
    return read_parquet_cells(store, cache, request, workspace);
  }

  void find_faults(Store& store, ChunkRef chunk, Range allowed, Workspace& workspace,
                   const OnFault& report) const override {
    inspect_pages(store, chunk, allowed, workspace, report);
  }

  // A writer gives one to every page or to none.
  bool has_checksums(Store& store, ChunkRef chunk, Workspace& workspace) const override {
    bool found = false;
    for_each_page(store, chunk, PageStream::kHeadersOnly, workspace, [&](const PageStream& pages) {
      found = pages.header().checksum.has_value();
      return false;
    });
    return found;
  }
};

}  // namespace

std::unique_ptr<Reader> make_parquet_reader() { return std::make_unique<ParquetReader>(); }

}  // namespace tokenlane
