#include "formats/flat/delimited.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "catalog/cutter.h"

namespace tokenlane {
namespace {

constexpr int64_t kTokensBetweenPoints = small_in_tests(128 * kKiB);
constexpr int64_t kTokensScannedAtOnce = 16 * kTokensBetweenPoints;

// Calls `visit(index)` for each of those values that is `id`.
template <typename T>
void for_each_equal(const T* values, Range indices, T id, const auto& visit) {
  // Few strides have one, and a test of a whole stride is a loop that the compiler vectorises.
  constexpr int64_t kStride = 64;
  for (int64_t first = indices.begin; first < indices.end; first += kStride) {
    const int64_t end = std::min(first + kStride, indices.end);
    T matches = 0;
    for (int64_t i = first; i < end; ++i) matches += values[i] == id ? 1 : 0;
    for (int64_t i = first; matches > 0; ++i) {
      if (values[i] != id) continue;
      --matches;
      visit(i);
    }
  }
}

// Some of a file's ids as rows, in the form that a Cutter takes.
struct Rows {
  int64_t continued = 0;         // The tokens of a row that began before them.
  std::vector<int64_t> lengths;  // Of those that begin among them. The last may go on.
  bool last_has_ended = false;   // Whether it is known that the next token starts a row.
};

// `at_start` is whether it is known that the first of them starts a row.
Rows find_rows(const Buffer& stored, Range indices, const ChunkRef& chunk, bool at_start) {
  const Hints& hints = chunk.file->hints;
  const bool ends = hints.ends_with >= 0;
  Rows rows;
  int64_t start = indices.begin;
  bool is_open = !at_start;
  const auto cut_at = [&](int64_t end) {
    if (std::exchange(is_open, false)) {
      rows.continued = end - start;
    } else if (end > start) {
      rows.lengths.push_back(end - start);
    }
    start = end;
  };
  with_stored_type(chunk.column().leaf, [&]<typename Stored>(Stored) {
    const auto id = static_cast<Stored>(ends ? hints.ends_with : hints.starts_with);
    for_each_equal(stored.data<const Stored>(), indices, id,
                   [&](int64_t at) { cut_at(at + (ends ? 1 : 0)); });
  });
  rows.last_has_ended = start == indices.end;
  cut_at(indices.end);
  return rows;
}

// The point after `rows`, which start at `point`. Its `carried` is the last row's length so far
// unless that row is known to have ended.
SeekPoint after(SeekPoint point, const Rows& rows) {
  point.tokens += std::reduce(rows.lengths.begin(), rows.lengths.end(), rows.continued);
  point.documents = point.rows += std::ssize(rows.lengths);
  point.carried = rows.lengths.empty() ? point.carried + rows.continued : rows.lengths.back();
  if (rows.last_has_ended) point.carried = 0;
  return point;
}

struct Counted {
  SeekTable table;
  [[nodiscard]] int64_t bytes() const {
    return std::ssize(table.points) * int64_t{sizeof(SeekPoint)};
  }
};

// Fetches all between two seek points, and only then finds the rows.
class DelimitedRead final : public PendingRead<Slice> {
 public:
  // With no `has_rows`, the points know only their tokens.
  DelimitedRead(const ArrayReader& reader, Store& store, const SliceRequest& request,
                const SeekPoint& from, const SeekPoint& to, bool has_rows)
      : reader_(reader),
        store_(store),
        request_(request),
        from_(from),
        to_(to),
        has_rows_(has_rows) {
    if (tokens() > kMaxSliceTokens) throw too_many_tokens(request.chunk, tokens());
  }

  [[nodiscard]] int64_t fetched_bytes() const override { return tokens() * width_of(leaf()); }
  [[nodiscard]] int64_t decoding_bytes() const override { return 0; }

  void fetch(Workspace& workspace) override {
    stored_ = reader_.fetch_values(store_, request_.chunk, {from_.tokens, to_.tokens}, workspace);
  }

  Slice decode(Workspace& workspace) override {
    const Stopwatch stopwatch(*workspace.meter, Activity::kDecode);
    Buffer stored = std::move(stored_);
    Cutter cutter(request_.axis, request_.range, from_);
    const Range taken = cut(stored, cutter);
    Slice slice = std::move(cutter).finish(to_, has_rows_);
    if (taken.size() < tokens()) {
      Buffer used = workspace.pool->take(taken.size() * width_of(leaf()));
      std::memcpy(used.data(), stored.data() + (taken.begin * width_of(leaf())), used.size());
      stored = std::move(used);
    }
    auto values =
        convert(stored, leaf(), request_.chunk.chunk().is(Chunk::kNarrow), *workspace.pool);
    if (!values) refuse_first_bad(stored, from_.tokens + taken.begin);
    slice.values = std::move(*values);
    return slice;
  }

 private:
  [[nodiscard]] int64_t tokens() const { return to_.tokens - from_.tokens; }
  [[nodiscard]] const Leaf& leaf() const { return request_.chunk.column().leaf; }

  // Shows the cutter the rows, a few at a time. Returns which of the fetched values it took.
  Range cut(const Buffer& stored, Cutter& cutter) const {
    Range taken;
    SeekPoint point = from_;
    for (int64_t first = 0; first < tokens(); first += kTokensBetweenPoints) {
      const Range indices{first, std::min(first + kTokensBetweenPoints, tokens())};
      const Rows rows = find_rows(stored, indices, request_.chunk, point.carried == 0);
      if (const Range more = cutter.add_rows(point, rows.continued, rows.lengths); !more.empty()) {
        taken = {taken.empty() ? first + more.begin : taken.begin, first + more.end};
      }
      point = after(point, rows);
    }
    if (has_rows_ && point.rows != to_.rows) throw misplaced_rows(request_.chunk);
    return taken;
  }

  [[noreturn]] void refuse_first_bad(const Buffer& stored, int64_t first_token) const {
    const Range allowed = allowed_values(leaf().role);
    const int64_t bad =
        *first_outside(stored, leaf(), {0, stored.size() / width_of(leaf())}, allowed);
    throw DataError(text(request_.chunk.name(), ", token ", first_token + bad, " of the file: ",
                         why_not_allowed(value_at(stored, leaf(), bad), allowed, leaf().role)));
  }

  const ArrayReader& reader_;
  Store& store_;
  SliceRequest request_;
  SeekPoint from_;
  SeekPoint to_;
  bool has_rows_;
  Buffer stored_;
};

}  // namespace

void estimate_documents(IndexedFile& file, const Buffer& sample) {
  const Leaf& leaf = file.columns.front().leaf;
  const int32_t id = std::max(file.hints.ends_with, file.hints.starts_with);
  if (leaf.bits < 32 && id >> (leaf.bits - (leaf.is_unsigned != 0 ? 0 : 1)) != 0) {
    throw ConfigError(
        text(file.info.path, ": holds ", type_name(leaf), ", in which the id ", id,
             " that should part its documents cannot occur. Check that id, and dtype."));
  }
  if (file.columns.size() > 1) {
    throw DataError(text(file.info.path,
                         ": has extra columns only with stored boundaries. Restore its",
                         " index, or leave out ends_with, starts_with or extra_columns."));
  }
  Chunk& chunk = file.columns.front().chunks.front();
  const int64_t sampled = sample.size() / width_of(leaf);
  const int64_t rows = std::ssize(find_rows(sample, {0, sampled}, {&file}, true).lengths);
  const int64_t estimate = rows > 1 ? scale(chunk.tokens, rows, sampled) : 1;
  chunk.rows = chunk.documents = static_cast<int32_t>(std::min(estimate, kMaxRowGroupRows));
  chunk.flags |= Chunk::kDelimited | Chunk::kUncounted;
}

SeekTable scan_delimited(const ArrayReader& reader, Store& store, ChunkRef chunk,
                         Workspace& workspace, const OnLengths& on_lengths) {
  const int64_t total = chunk.chunk().tokens;
  SeekTable table{.has_rows = true};
  SeekPoint point;
  std::vector<int64_t> held;  // The last of them may go on.
  while (point.tokens < total) {
    const Range fetched{point.tokens, std::min(point.tokens + kTokensScannedAtOnce, total)};
    const Buffer stored = reader.fetch_values(store, chunk, fetched, workspace);
    for (int64_t first = 0; first < fetched.size(); first += kTokensBetweenPoints) {
      const Range indices{first, std::min(first + kTokensBetweenPoints, fetched.size())};
      Rows rows = find_rows(stored, indices, chunk, point.carried == 0);
      if (rows.continued == 0) point.carried = 0;
      table.points.push_back(point);
      point = after(point, rows);
      if (point.rows > kMaxRowGroupRows) throw too_large_for_a_row_group(chunk.file->info);
      if (rows.continued > 0) held.back() += rows.continued;
      if (!rows.lengths.empty()) on_lengths(std::exchange(held, std::move(rows.lengths)));
    }
  }
  on_lengths(held);
  point.carried = 0;
  table.points.push_back(point);
  return table;
}

std::unique_ptr<PendingRead<Slice>> read_delimited(const ArrayReader& reader, Store& store,
                                                   const ChunkCache& cache,
                                                   const SliceRequest& request,
                                                   Workspace& workspace) {
  const ChunkRef& chunk = request.chunk;
  if (request.axis == Axis::kTokens && !request.need_rows && chunk.seek_table() == nullptr &&
      !cache.knows(chunk)) {
    // The token before the range tells whether the first piece starts its document.
    const SeekPoint from{.tokens = std::max<int64_t>(request.range.begin - 1, 0)};
    return std::make_unique<DelimitedRead>(reader, store, request, from,
                                           SeekPoint{.tokens = request.range.end}, false);
  }
  std::shared_ptr<const Counted> counted;
  if (chunk.seek_table() == nullptr) {
    counted = cache.get<Counted>(chunk, workspace.stop, [&] {
      return Counted{reader.build_seek_table(store, chunk, workspace)};
    });
  }
  const auto points =
      points_round(counted ? counted->table : *chunk.seek_table(), request.axis, request.range);
  return std::make_unique<DelimitedRead>(reader, store, request, points.front(), points.back(),
                                         true);
}

}  // namespace tokenlane
