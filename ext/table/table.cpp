#include "table/table.h"

#include <algorithm>
#include <string_view>
#include <tuple>

#include "support/limits.h"

namespace tokenlane {
namespace {

constexpr int64_t kMaxBlocks = int64_t{1} << 28;

// The type inside the lists, as Arrow writes it. Only this tells a time's unit.
std::string_view value_type(const Column& column) {
  std::string_view type = column.type;  // Such as "list<item: int32 not null>".
  if (const size_t colon = type.rfind(": "); colon != std::string_view::npos) {
    type.remove_prefix(colon + 2);
  }
  return type.substr(0, std::min(type.find('>'), type.find(" not null")));
}

// Whether items may be null, and what a list's parts are named, does not show in a batch.
auto type_in_batches(const Column& column) {
  const Leaf& leaf = column.leaf;
  return std::tuple(leaf.max_repetition, leaf.bits, leaf.is_unsigned, leaf.is_float,
                    value_type(column));
}

void check_types(const IndexedFile& file, const IndexedFile& first) {
  for (size_t i = 0; i < file.columns.size(); ++i) {
    const Column& column = file.columns[i];
    if (type_in_batches(column) == type_in_batches(first.columns[i])) continue;
    throw DataError(text(file.info.path, ": column \"", column.name, "\" is ", column.type,
                         ", but it is ", first.columns[i].type, " in ", first.info.path,
                         ". Write the files again with one type for it."));
  }
}

int64_t values_in(const IndexedFile& file, int32_t group) {
  int64_t values = 0;
  for (const Column& column : file.columns) {
    const Chunk& chunk = column.chunks[group];
    values += chunk.tokens + std::min(text_bytes(column.leaf, chunk) / 4, kMaxRowGroupValues);
  }
  return values;
}

int64_t blocks_in(const IndexedFile& file, int32_t group, int64_t block_values) {
  return std::min<int64_t>(divide_up(values_in(file, group), block_values),
                           file.columns[0].chunks[group].rows);
}

// All columns as stored, with a usual megabyte over at each end; one of them decoded; and the line.
int64_t scratch_for(const IndexedFile& file, int32_t group, int64_t blocks) {
  int64_t stored = 0;
  int64_t decoded = 0;
  for (const Column& column : file.columns) {
    const Chunk& chunk = column.chunks[group];
    stored += std::min(chunk.stored_bytes, (chunk.stored_bytes / blocks) + (2 * kMiB));
    decoded = std::max(decoded, chunk.tokens / blocks * std::max(column.leaf.bits / 8, 2));
  }
  const int64_t rows = file.columns[0].chunks[group].rows / blocks;
  return (stored + decoded + (rows * int64_t{sizeof(Take) + (3 * sizeof(int32_t))})) / 8 * 9;
}

}  // namespace

Table::Table(std::shared_ptr<Store> store, Index index, int64_t block_values)
    : store_(std::move(store)), index_(std::move(index)) {
  BlockStarts starts{0};
  for (const auto& file : index_.files) {
    if (file->columns.empty()) continue;
    if (!groups_.empty()) check_types(*file, *groups_.front().file);
    for (int32_t group = 0; group < std::ssize(file->columns[0].chunks); ++group) {
      const int64_t blocks = blocks_in(*file, group, block_values);
      if (blocks == 0) continue;
      if (std::ssize(starts) + blocks > kMaxBlocks) {
        throw ConfigError(text("block_values=", block_values, " cuts the table into more than ",
                               kMaxBlocks, " blocks. Choose a larger one."));
      }
      groups_.push_back({file.get(), group, std::ssize(starts) - 1});
      scratch_bytes_ = std::max(scratch_bytes_, scratch_for(*file, group, blocks));
      values_ += values_in(*file, group);
      const int64_t before = starts.back();
      for (int64_t block = 1; block <= blocks; ++block) {
        starts.push_back(before + scale(file->columns[0].chunks[group].rows, block, blocks));
      }
    }
  }
  if (groups_.empty()) throw DataError("the table has no rows. Check its path.");
  starts_ = std::make_shared<BlockStarts>(std::move(starts));
}

int64_t Table::decompressed_bytes() const {
  Int128 bytes = 0;
  for (const Group& group : groups_) {
    for (const Column& column : group.file->columns) {
      const Chunk& chunk = column.chunks[group.number];
      bytes += Int128{std::max(chunk.decompressed_bytes, chunk.stored_bytes)} + kKiB;
    }
  }
  return static_cast<int64_t>(std::min(bytes / 8 * 9, Int128{1} << 62));
}

RowBlock Table::rows_of(int64_t block, Range units) const {
  const Group& group = *(std::ranges::upper_bound(groups_, block, {}, &Group::first_block) - 1);
  const int64_t first = (*starts_)[block] - (*starts_)[group.first_block];
  return {{group.file, 0, group.number}, {first + units.begin, first + units.end}};
}

}  // namespace tokenlane
