#include "formats/ipc/ipc_reader.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/compression.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <ranges>

#include "catalog/by_token.h"
#include "catalog/file_bytes.h"
#include "formats/ipc/column_indexer.h"

namespace tokenlane {
namespace {

// Calls `visit(batch, part)` for each batch that has some of `range`, which counts rows or tokens
// as the member `kCounted` does. `part` counts within the batch.
template <Range ListBatch::* kCounted>
void for_each_batch(const Column& column, Range range, const auto& visit) {
  const auto numbers = std::views::iota(int64_t{0}, count_batches(column));
  const auto is_before = [&](int64_t number) {
    return (batch_at(column, number).*kCounted).end <= range.begin;
  };
  for (int64_t number = *std::ranges::partition_point(numbers, is_before);
       number < std::ssize(numbers); ++number) {
    const ListBatch batch = batch_at(column, number);
    const Range own = batch.*kCounted;
    if (own.begin >= range.end) return;
    if (const Range part = range.within(own); !part.empty())
      visit(batch, Range{part.begin - own.begin, part.end - own.begin});
  }
}

bool is_sound_batch(const ListBatch& batch, const FileInfo& file) {
  const Range bytes{0, file.size};
  return bytes.covers(batch.validity) && bytes.covers(batch.offsets) &&
         bytes.covers(batch.values) && Range{-1, kMaxRowGroupValues}.holds(batch.first_item) &&
         batch.list_size >= 0 &&
         (batch.offset_bytes == 0 || batch.offset_bytes == 4 || batch.offset_bytes == 8) &&
         (batch.codec == 0 || batch.codec == arrow::Compression::LZ4_FRAME ||
          batch.codec == arrow::Compression::ZSTD);
}

void warn_of_large_buffers(const SliceRequest& request, Meter& meter) {
  constexpr int64_t kLargeBlocks = 8;  // The count has the bytes both as stored and decompressed.
  const int64_t tokens =
      request.chunk.chunk().decompressed_bytes / width_of(request.chunk.column().leaf);
  if (request.block_tokens == 0 || tokens < kLargeBlocks * std::max(request.block_tokens, kMiB))
    return;
  meter.raise(Notice::kRereads, [&] {
    return text(request.chunk.name(),
                " is compressed in large record batches. Each is read and decompressed whole",
                " for every block of ", request.block_tokens,
                " tokens in it, which costs many times the usual",
                " reads and CPU. Write it again with no compression, or with batches of about a "
                "thousand rows.");
  });
}

class IpcReader final : public ArrayReader {
 public:
  IpcReader()
      : ArrayReader({.name = "Arrow",
                     .suffixes = {".arrow", ".arrows", ".feather", ".ipc"},
                     .magics = {"ARROW1", "\xff\xff\xff\xff"}}) {}

  IndexedFile index(Store& store, const ListedFile& listed,
                    const std::vector<WantedColumn>& columns, Workspace& workspace) const override
      try {
    IndexedFile file = begin_index(store, listed, columns, workspace);
    MessageReader messages(store, listed.info, workspace);
    const auto& labels = messages.schema().metadata();
    file.writer = labels && labels->Contains("huggingface") ? "Hugging Face datasets" : "Arrow";
    const Fields fields(messages.schema(), listed.info.path);
    file.default_column = fields.columns.default_column();
    file.list_columns = fields.columns.lists();

    std::vector<ColumnIndexer> indexers;
    while (const auto batch = messages.next_batch()) {
      fields.check(*batch);
      if (batch->rows == 0) continue;  // Writers give an empty table any schema.
      while (indexers.size() < columns.size())
        indexers.emplace_back(listed.info, fields, columns[indexers.size()]);
      for (ColumnIndexer& indexer : indexers) indexer.add(store, *batch, workspace);
      file.rows += batch->rows;
    }
    for (int32_t column = 0; column < std::ssize(indexers); ++column) {
      const int64_t width = indexers[column].width();
      file.columns.push_back(std::move(indexers[column]).finish());
      if (width > 0 && width != values_a_token(file, column)) {
        throw uneven_lists(ChunkRef{&file, column}.name());
      }
      sample(store, file, column, workspace);
    }
    return file;
  } catch (const Malformed& cause) {
    throw damaged(listed.info, cause.what());
  }

  [[nodiscard]] bool is_sound(const Column& column, const IndexedFile& file) const override {
    if (!ArrayReader::is_sound(column, file) || column.chunks.front().is(Chunk::kDelimited))
      return false;
    ListBatch last;
    for (int64_t number = 0; number < count_batches(column); ++number) {
      const ListBatch batch = batch_at(column, number);
      if (batch.rows.begin != last.rows.end || batch.rows.empty() ||
          batch.tokens.begin != last.tokens.end || batch.tokens.end < batch.tokens.begin ||
          !is_sound_batch(batch, file.info)) {
        return false;
      }
      last = batch;
    }
    return last.rows.end == column.chunks.front().rows &&
           last.tokens.end == column.chunks.front().tokens;
  }

  void scan_rows(Store& store, ChunkRef chunk, const SeekPoint& from, int64_t end_row,
                 Workspace& workspace, const OnLengths& on_lengths) const override {
    for_each_batch<&ListBatch::rows>(
        chunk.column(), {from.rows, end_row}, [&](const ListBatch& batch, Range rows) {
          BatchReader(store, chunk.file->info, batch, workspace)
              .scan_rows(rows, [&](std::span<const Range> items) {
                std::vector<int64_t> lengths(items.size());
                std::ranges::transform(items, lengths.begin(), &Range::size);
                on_lengths(lengths);
              });
        });
  }

  void read_values(Store& store, ChunkRef chunk, int64_t first, std::span<uint8_t> into,
                   Workspace& workspace) const override {
    const Leaf& leaf = chunk.column().leaf;
    const Range wanted{first, first + (std::ssize(into) / width_of(leaf))};
    for_each_batch<&ListBatch::tokens>(chunk.column(), wanted,
                                       [&](const ListBatch& batch, Range tokens) {
                                         const int64_t bytes = tokens.size() * width_of(leaf);
                                         BatchReader(store, chunk.file->info, batch, workspace)
                                             .read_tokens(leaf, tokens.begin, into.first(bytes));
                                         into = into.subspan(bytes);
                                       });
  }

  std::unique_ptr<PendingRead<Slice>> read_tokens(Store& store, const ChunkCache& cache,
                                                  const SliceRequest& request,
                                                  Workspace& workspace) const override {
    warn_of_large_buffers(request, *workspace.meter);
    return ArrayReader::read_tokens(store, cache, request, workspace);
  }
};

}  // namespace

std::unique_ptr<Reader> make_ipc_reader() { return std::make_unique<IpcReader>(); }

}  // namespace tokenlane
