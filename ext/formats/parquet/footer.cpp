#include "formats/parquet/footer.h"

#include <arrow/type.h>
#include <arrow/util/compression.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/exception.h>
#include <parquet/metadata.h>
#include <parquet/statistics.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

#include "catalog/file_bytes.h"
#include "formats/parquet/footer_counts.h"
#include "formats/parquet/level_scan.h"
#include "formats/parquet/page_index.h"
#include "formats/parquet/schema_depth.h"
#include "support/hash.h"
#include "support/small_scale.h"

namespace tokenlane {
namespace {

constexpr int64_t kTailGuess = 64 * kKiB;  // Most footers come with the first request.
constexpr int64_t kMagicBytes = 4;
constexpr int64_t kTrailerBytes = 4 + kMagicBytes;
// Smaller chunks are seldom read in part, and their page headers are few.
constexpr int64_t kLargeChunkValues = small_in_tests(int64_t{1} << 21);
// A table's row group is cut by the size of all its columns, so even a short one is read in part.
constexpr int64_t kLargeTableChunkBytes = small_in_tests(64 * kKiB);

// The footer's bytes, or nothing for a file that is something else.
std::optional<std::vector<uint8_t>> read_footer(Store& store, const FileInfo& info,
                                                const Workspace& workspace) {
  const Range guess{std::max<int64_t>(info.size - kTailGuess, 0), info.size};
  std::vector<uint8_t> tail = read_range(store, info, guess, workspace);
  if (as_text(tail).ends_with("PARE")) {
    throw DataError(text(info.path, ": is encrypted. Write a copy that is not."));
  }
  if (info.size < kMagicBytes + kTrailerBytes || !as_text(tail).ends_with("PAR1")) {
    const auto head = guess.begin == 0 ? tail : read_range(store, info, {0, 32}, workspace);
    if (as_text(head).starts_with("PAR1")) {
      throw DataError(text(info.path, ": starts as Parquet but has no footer, so it is truncated",
                           " or still being written. Copy it again, or wait for its writer."));
    }
    if (as_text(head).starts_with("version https://git-lfs")) {
      throw DataError(
          text(info.path, ": is a Git LFS pointer, not the file itself. Run `git lfs pull`."));
    }
    return std::nullopt;
  }
  const int64_t size = load_unaligned<uint32_t>(&tail[tail.size() - kTrailerBytes]);
  const Range footer{info.size - kTrailerBytes - size, info.size - kTrailerBytes};
  if (footer.begin < kMagicBytes) throw Malformed(text("it claims ", size, " bytes"));
  if (size > kMaxFooterBytes) {
    throw DataError(text(info.path, ": its footer has ", size, " bytes, over the limit of ",
                         kMaxFooterBytes, ". Write it again with fewer, larger row groups."));
  }
  if (footer.begin < guess.begin) return read_range(store, info, footer, workspace);
  return std::vector(tail.end() - kTrailerBytes - size, tail.end() - kTrailerBytes);
}

int64_t recorded_eos(const parquet::FileMetaData& footer) {
  int64_t eos = -1;
  if (const auto& pairs = footer.key_value_metadata()) {
    const std::string value = pairs->Get("tokenlane.eos").ValueOr("");
    std::from_chars(value.data(), value.data() + value.size(), eos);
  }
  return eos;
}

Chunk locate_chunk(const parquet::ColumnChunkMetaData& meta, int64_t rows, const FileInfo& info) {
  if (!meta.file_path().empty() || meta.crypto_metadata() != nullptr) {
    throw DataError(text(info.path, ": its column is encrypted, or lies in another file.",
                         " Name the files that hold the data, written without encryption."));
  }
  if (!arrow::util::Codec::IsAvailable(meta.compression())) {
    throw DataError(text(info.path, ": its codec, ",
                         arrow::util::Codec::GetCodecAsString(meta.compression()),
                         ", is not supported. Write it again with snappy or zstd."));
  }
  Chunk chunk{.offset = meta.data_page_offset(),
              .stored_bytes = meta.total_compressed_size(),
              .decompressed_bytes = meta.total_uncompressed_size(),
              .rows = static_cast<int32_t>(rows),
              .codec = meta.compression()};
  // Some writers give 0 for a dictionary that is not there.
  if (meta.has_dictionary_page() && meta.dictionary_page_offset() > 0) {
    chunk.offset = std::min(chunk.offset, meta.dictionary_page_offset());
  }
  if (chunk.offset < kMagicBytes || chunk.stored_bytes <= 0 ||
      chunk.stored_bytes > info.size - chunk.offset || chunk.decompressed_bytes < 0 ||
      meta.num_values() < rows || meta.num_values() > kMaxRowGroupValues) {
    throw Malformed("a column chunk lies outside the file, or has sizes that cannot be");
  }
  return chunk;
}

PageIndex locate_page_index(const parquet::ColumnChunkMetaData& meta, const FileInfo& info) {
  const auto range = [&](const std::optional<parquet::IndexLocation>& at) -> Range {
    const bool sound = at && at->offset > 0 && at->length > 0 && at->length <= kMaxFooterBytes &&
                       at->offset <= info.size - at->length;
    return sound ? Range{at->offset, at->offset + at->length} : Range{};
  };
  return {range(meta.GetOffsetIndexLocation()), range(meta.GetColumnIndexLocation())};
}

void count_levels(Store& store, ChunkRef ref, Chunk& chunk, Workspace& workspace) {
  const SeekPoint end =
      scan_levels(store, ref, workspace, [&](const SeekPoint&, const PageRows& rows) {
        if (rows.null_count > 0) chunk.flags |= Chunk::kSuspect;
      });
  chunk.tokens = end.tokens;
  chunk.documents = static_cast<int32_t>(end.documents);
  check_counts(ref, end, ref.end(), true);
}

void add_column(Store& store, const parquet::FileMetaData& footer, const Schema& schema,
                const WantedColumn& wanted, IndexedFile& file, Workspace& workspace) {
  const Role role = wanted.role;
  const size_t number = schema.columns.find(wanted.name, role);
  const Schema::Stored& field = schema.stored[number];
  const auto& [name, type] = schema.columns[number];
  Column& column = file.columns.emplace_back(name, type->ToString(), field.leaf);
  column.leaf.role = role;
  if (schema.columns.keeps_floats(number, role)) column.leaf.is_float = Leaf::kKeptAsFloat;
  column.chunks.resize(footer.num_row_groups());
  for (int32_t group = 0; group < footer.num_row_groups(); ++group) {
    const auto row_group = footer.RowGroup(group);
    if (row_group->num_rows() == 0) continue;
    const auto meta = row_group->ColumnChunk(field.leaf_number);
    Chunk& chunk = column.chunks[group];
    chunk = locate_chunk(*meta, row_group->num_rows(), file.info);
    chunk.flags = flags_from_statistics(*meta, field.leaf, role);
    if (role == Role::kTable) {
      chunk.tokens = meta->num_values();
      chunk.documents = chunk.rows;
    } else if (!count_from_footer(*meta, footer.created_by(), field.leaf, chunk)) {
      const auto column_number = static_cast<int32_t>(file.columns.size() - 1);
      count_levels(store, {&file, column_number, group}, chunk, workspace);
    }
    const bool large = role == Role::kTable ? chunk.stored_bytes > kLargeTableChunkBytes
                                            : meta->num_values() > kLargeChunkValues;
    if (large && meta->GetOffsetIndexLocation()) {
      column.notes.resize(column.chunks.size());
      column.notes[group] = std::bit_cast<Note>(locate_page_index(*meta, file.info));
    }
  }
}

// The footer's own total is not used, since some writers leave it at 0.
int64_t count_rows(const parquet::FileMetaData& footer) {
  int64_t total = 0;
  for (int group = 0; group < footer.num_row_groups(); ++group) {
    const int64_t rows = footer.RowGroup(group)->num_rows();
    if (rows < 0 || rows > kMaxRowGroupRows) {
      throw Malformed(text("row group ", group, " claims ", rows, " rows"));
    }
    total += rows;
  }
  return total;
}

// Whether the statistics prove that.
bool has_only_ones(const parquet::FileMetaData& footer, const Schema& schema,
                   const std::string& name) {
  size_t number = 0;
  while (schema.columns[number].name != name) ++number;
  const auto is_one = [](const std::string& bytes) {
    return bytes.starts_with('\1') && bytes.find_first_not_of('\0', 1) == std::string::npos;
  };
  for (int group = 0; group < footer.num_row_groups(); ++group) {
    const auto row_group = footer.RowGroup(group);
    const auto found =
        row_group->ColumnChunk(schema.stored[number].leaf_number)->encoded_statistics();
    if (row_group->num_rows() > 0 && !(found && is_one(found->min()) && is_one(found->max())))
      return false;
  }
  return true;
}

DataError damaged_footer(const FileInfo& info, const std::exception& cause) {
  return DataError{text(info.path, ": its footer is damaged: ", cause.what(),
                        ". Restore the file or write it again.")};
}

}  // namespace

IndexedFile index_file(Store& store, const ListedFile& listed,
                       const std::vector<WantedColumn>& columns, Workspace& workspace) try {
  const FileInfo& info = listed.info;
  IndexedFile file(listed);
  const auto bytes = read_footer(store, info, workspace);
  if (!bytes) return file;
  if (schema_is_too_deep(*bytes)) {
    throw Malformed(text("its schema is nested over the limit of ", kMaxSchemaDepth, " levels"));
  }
  auto size = static_cast<uint32_t>(bytes->size());
  const auto footer = parquet::FileMetaData::Make(bytes->data(), &size);
  file.is_data = true;
  file.content_hash = hash_bytes(*bytes);
  file.rows = count_rows(*footer);
  file.writer = footer->created_by();
  file.recorded_eos = recorded_eos(*footer);
  if (file.rows == 0) return file;  // Writers give an empty table any schema, or none.

  const Schema schema(*footer, info.path);
  file.default_column = schema.columns.default_column();
  file.list_columns = schema.columns.lists();
  // Tokenizers save this beside the ids. Unlisted, it costs a loader no read.
  std::erase_if(file.list_columns, [&](const std::string& name) {
    return name == "attention_mask" && has_only_ones(*footer, schema, name);
  });
  for (const WantedColumn& wanted : columns) {
    add_column(store, *footer, schema, wanted, file, workspace);
  }
  return file;
} catch (const Malformed& cause) {
  throw damaged_footer(listed.info, cause);
} catch (const parquet::ParquetException& cause) {
  throw damaged_footer(listed.info, cause);
}

uint64_t hash_footer(Store& store, const FileInfo& info, const Workspace& workspace) try {
  const auto bytes = read_footer(store, info, workspace);
  return bytes ? hash_bytes(*bytes) : 0;
} catch (const Malformed& cause) {
  throw damaged_footer(info, cause);
}

}  // namespace tokenlane
