#include "formats/arrays/array_reader.h"

#include <algorithm>
#include <array>

#include "catalog/cutter.h"
#include "catalog/file_bytes.h"
#include "support/hash.h"

namespace tokenlane {
namespace {

// Each part scans the lengths of about so many rows. The points take 2 MB for 100 million.
constexpr int64_t kRowsBetweenPoints = small_in_tests(2048);
constexpr int64_t kSampledValues = small_in_tests(32 * kKiB);
constexpr int64_t kValuesVerifiedAtOnce = small_in_tests(kMiB);

// Checkpoints hold the hash of these bytes, so they never change: all of a small file, and
// otherwise evenly spread samples from its first byte to its last.
uint64_t hash_samples(Store& store, const FileInfo& file, uint64_t hash,
                      const Workspace& workspace) {
  constexpr int64_t kSmallFileBytes = 256 * kKiB;
  constexpr int64_t kSamples = 8;
  constexpr int64_t kSampleBytes = 4 * kKiB;
  if (file.size <= kSmallFileBytes)
    return hash_bytes(read_head(store, file, file.size, workspace), hash);
  hash += file.size;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int64_t offset = scale(file.size - kSampleBytes, sample, kSamples - 1);
    hash = hash_bytes(read_range(store, file, {offset, offset + kSampleBytes}, workspace), hash);
  }
  return hash;
}

// Shows `on_rows` the rows between two seek points, each time with the point that they start at,
// and holds them to the counts of the second.
void scan_between(const ArrayReader& reader, Store& store, ChunkRef chunk, const SeekPoint& from,
                  const SeekPoint& to, Workspace& workspace, const auto& on_rows) {
  SeekPoint reached = from;
  reader.scan_rows(store, chunk, from, to.rows, workspace, [&](std::span<const int64_t> lengths) {
    const SeekPoint start = reached;
    for (const int64_t length : lengths) {
      if (length < 0 || length > to.tokens - reached.tokens) throw misplaced_rows(chunk);
      reached.tokens += length;
      reached.documents += length > 0 ? 1 : 0;
    }
    reached.rows += std::ssize(lengths);
    on_rows(start, lengths);
  });
  if (reached.tokens != to.tokens || reached.documents != to.documents || reached.rows != to.rows) {
    throw misplaced_rows(chunk);
  }
}

// The pieces come from the rows' lengths alone, so that exactly their values are fetched.
class ArrayRead final : public PendingRead<Slice> {
 public:
  ArrayRead(const ArrayReader& reader, Store& store, const SliceRequest& request,
            Workspace& workspace)
      : reader_(reader), store_(store), chunk_(request.chunk) {
    // The range is that of the tokens, and an extra column may be shorter.
    if (request.range.end > along(request.axis, chunk_.seek_table()->points.back()))
      throw misplaced_rows(chunk_);
    const auto points = points_round(*chunk_.seek_table(), request.axis, request.range);
    Cutter cutter(request.axis, request.range, points.front());
    scan_between(reader, store, chunk_, points.front(), points.back(), workspace,
                 [&](const SeekPoint& start, std::span<const int64_t> lengths) {
                   const Range taken = cutter.add_rows(start, 0, lengths);
                   if (taken.empty()) return;
                   if (tokens_.empty()) tokens_.begin = start.tokens + taken.begin;
                   tokens_.end = start.tokens + taken.end;
                   if (tokens_.size() > kMaxSliceTokens)
                     throw too_many_tokens(chunk_, tokens_.size());
                 });
    slice_ = std::move(cutter).finish(points.back());
  }

  [[nodiscard]] int64_t fetched_bytes() const override {
    const Leaf& leaf = chunk_.column().leaf;
    const bool is_kept_as_stored = leaf.bits == 16 && leaf.is_unsigned != 0;
    return (is_kept_as_stored ? 0 : tokens_.size() * width_of(leaf)) +
           chunk_.chunk().decompressed_bytes;
  }
  [[nodiscard]] int64_t decoding_bytes() const override { return 0; }

  void fetch(Workspace& workspace) override {
    stored_ = reader_.fetch_values(store_, chunk_, tokens_, workspace);
  }

  Slice decode(Workspace& workspace) override {
    const Stopwatch stopwatch(*workspace.meter, Activity::kDecode);
    Buffer stored = std::move(stored_);
    auto values =
        convert(stored, chunk_.column().leaf, chunk_.chunk().is(Chunk::kNarrow), *workspace.pool);
    if (!values) refuse_first_bad(stored);
    slice_.values = std::move(*values);
    return std::move(slice_);
  }

 private:
  [[noreturn]] void refuse_first_bad(const Buffer& stored) const {
    const Leaf& leaf = chunk_.column().leaf;
    const Range allowed = allowed_values(leaf.role);
    const int64_t bad = *first_outside(stored, leaf, {0, tokens_.size()}, allowed);
    const auto& entries = slice_.pieces.entries;
    const Piece piece =
        slice_.pieces[std::ranges::upper_bound(entries, bad, {}, &Pieces::Entry::end_value) -
                      entries.begin()];
    const std::string cause = why_not_allowed(value_at(stored, leaf, bad), allowed, leaf.role);
    throw DataError(
        fault_at(chunk_, {piece.row, piece.start + bad - piece.first_value}, cause).message);
  }

  const ArrayReader& reader_;
  Store& store_;
  ChunkRef chunk_;
  Range tokens_;
  Slice slice_;
  Buffer stored_;
};

}  // namespace

Buffer ArrayReader::fetch_values(Store& store, ChunkRef chunk, Range tokens,
                                 Workspace& workspace) const {
  Buffer stored = workspace.pool->take(tokens.size() * width_of(chunk.column().leaf));
  if (!tokens.empty()) read_values(store, chunk, tokens.begin, stored.bytes(), workspace);
  return stored;
}

uint64_t ArrayReader::hash_content(Store& store, const ListedFile& file,
                                   Workspace& workspace) const {
  // The delimiter decides what the documents are, so another one makes other data.
  const std::array delimiters{file.hints.ends_with, file.hints.starts_with};
  uint64_t hash =
      hash_bytes({reinterpret_cast<const uint8_t*>(delimiters.data()), sizeof(delimiters)});
  hash = hash_samples(store, file.info, hash, workspace);
  for (const FileInfo& partner : file.partners) {
    if (!partner.path.empty()) hash = hash_samples(store, partner, hash, workspace);
  }
  return hash;
}

bool ArrayReader::is_sound(const Column& column, const IndexedFile& /*file*/) const {
  const int bits = column.leaf.bits;
  if (column.chunks.size() != 1 || column.leaf.role == Role::kTable ||
      (bits != 1 && bits != 8 && bits != 16 && bits != 32 && bits != 64)) {
    return false;
  }
  const Chunk& chunk = column.chunks.front();
  if (chunk.decompressed_bytes > 2 * kMaxPageBytes) return false;
  if (chunk.is(Chunk::kUncounted)) return chunk.is(Chunk::kDelimited) && column.seek_tables.empty();
  const auto between_rows = [](const SeekPoint& point) { return point.carried == 0; };
  return column.seek_tables.contains(0) &&
         (chunk.is(Chunk::kDelimited) ||
          std::ranges::all_of(column.seek_tables.at(0)->points, between_rows));
}

SeekTable ArrayReader::build_seek_table(Store& /*store*/, ChunkRef chunk,
                                        Workspace& /*workspace*/) const {
  return *chunk.seek_table();
}

void ArrayReader::scan_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                               const OnLengths& on_lengths) const {
  scan_between(
      *this, store, chunk, {}, chunk.end(), workspace,
      [&](const SeekPoint& /*start*/, std::span<const int64_t> lengths) { on_lengths(lengths); });
}

std::vector<int64_t> ArrayReader::document_lengths(Store& store, ChunkRef chunk, Range documents,
                                                   Workspace& workspace) const {
  const auto points = points_round(*chunk.seek_table(), Axis::kDocuments, documents);
  std::vector<int64_t> found;
  scan_between(*this, store, chunk, points.front(), points.back(), workspace,
               [&](const SeekPoint& start, std::span<const int64_t> lengths) {
                 int64_t document = start.documents;
                 for (const int64_t length : lengths) {
                   if (length > 0 && documents.holds(document++)) found.push_back(length);
                 }
               });
  return found;
}

std::unique_ptr<PendingRead<Slice>> ArrayReader::read_tokens(Store& store,
                                                             const ChunkCache& /*cache*/,
                                                             const SliceRequest& request,
                                                             Workspace& workspace) const {
  return std::make_unique<ArrayRead>(*this, store, request, workspace);
}

void ArrayReader::find_faults(Store& store, ChunkRef chunk, Range allowed, Workspace& workspace,
                              const OnFault& report) const {
  const Leaf& leaf = chunk.column().leaf;
  const int64_t at_once =
      std::max(kValuesVerifiedAtOnce, chunk.chunk().decompressed_bytes / width_of(leaf));
  Buffer stored;
  Range fetched;
  const auto check_row = [&](int64_t row, Range tokens) {
    for (int64_t next = tokens.begin; next < tokens.end; next = fetched.end) {
      if (!fetched.holds(next)) {
        fetched = {next, std::min(next + at_once, chunk.chunk().tokens)};
        stored = fetch_values(store, chunk, fetched, workspace);
      }
      const Range indices{next - fetched.begin, std::min(tokens.end, fetched.end) - fetched.begin};
      if (const auto bad = first_outside(stored, leaf, indices, allowed)) {
        const std::string cause = why_not_allowed(value_at(stored, leaf, *bad), allowed, leaf.role);
        report(fault_at(chunk, {row, fetched.begin + *bad - tokens.begin}, cause));
        return;
      }
    }
  };
  int64_t row = 0;
  Range tokens;
  scan_lengths(store, chunk, workspace, [&](std::span<const int64_t> lengths) {
    for (const int64_t length : lengths) {
      tokens = {tokens.end, tokens.end + length};
      check_row(row++, tokens);
    }
  });
}

IndexedFile ArrayReader::begin_index(Store& store, const ListedFile& listed,
                                     const std::vector<WantedColumn>& columns,
                                     Workspace& workspace) const {
  if (columns.front().role == Role::kTable) throw no_tables(listed);
  IndexedFile file(listed);
  file.is_data = true;
  file.content_hash = hash_content(store, listed, workspace);
  file.recorded_eos = listed.hints.recorded_eos;
  return file;
}

Buffer ArrayReader::sample(Store& store, IndexedFile& file, int32_t column,
                           Workspace& workspace) const {
  const Leaf& leaf = file.columns[column].leaf;
  Chunk& chunk = file.columns[column].chunks.front();
  const Range front{0, std::min(chunk.tokens, kSampledValues)};
  Buffer stored = fetch_values(store, {&file, column}, front, workspace);
  if (first_outside(stored, leaf, front, allowed_values(leaf.role))) chunk.flags |= Chunk::kSuspect;
  if (!first_outside(stored, leaf, front, {0, int64_t{1} << 16})) chunk.flags |= Chunk::kNarrow;
  return stored;
}

void RowCounter::add(std::span<const int64_t> lengths) {
  SeekPoint reached = reached_;  // A copy that the compiler can keep in registers.
  int64_t rows_to_next_point = rows_to_next_point_;
  for (const int64_t length : lengths) {
    if (rows_to_next_point-- == 0) {
      // NOLINTNEXTLINE(modernize-use-emplace): a reference to `reached` would put it in memory.
      table_.points.push_back(SeekPoint(reached));
      rows_to_next_point = kRowsBetweenPoints - 1;
    }
    if (length > kMaxRowGroupValues - reached.tokens || reached.rows == kMaxRowGroupRows) {
      throw too_large_for_a_row_group(file_);
    }
    reached.tokens += length;
    reached.documents += length > 0 ? 1 : 0;
    ++reached.rows;
  }
  reached_ = reached;
  rows_to_next_point_ = rows_to_next_point;
}

void RowCounter::finish(Column& column) && {
  Chunk& chunk = column.chunks.front();
  chunk.tokens = reached_.tokens;
  chunk.rows = static_cast<int32_t>(reached_.rows);
  chunk.documents = static_cast<int32_t>(reached_.documents);
  table_.points.push_back(reached_);
  table_.points.shrink_to_fit();
  column.seek_tables[0] = std::make_shared<SeekTable>(std::move(table_));
}

DataError too_large_for_a_row_group(const FileInfo& file) {
  return DataError{
      text(file.path, ": has more than ", kMaxRowGroupRows, " rows or ", kMaxRowGroupValues,
           " tokens, which is the limit for one file. Split it, or restore it if it is damaged.")};
}

}  // namespace tokenlane
