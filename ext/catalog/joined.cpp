#include "catalog/joined.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "catalog/file_view.h"

namespace tokenlane {
namespace {

class JoinedRead final : public PendingRead<Slice> {
 public:
  // `before` counts the joined row group up to the stored one that `read` is of.
  void add(std::unique_ptr<PendingRead<Slice>> read, const SeekPoint& before) {
    most_bytes_ = std::max(most_bytes_, read->fetched_bytes() + read->decoding_bytes());
    reads_.emplace_back(std::move(read), before);
  }

  [[nodiscard]] int64_t fetched_bytes() const override { return most_bytes_; }
  [[nodiscard]] int64_t decoding_bytes() const override { return 0; }

  // Each is decoded at once, so that its bytes can go: a selection may leave little of them.
  void fetch(Workspace& workspace) override {
    for (const auto& [read, before] : reads_) {
      read->fetch(workspace);
      append(read->decode(workspace), before);
    }
  }

  Slice decode(Workspace& workspace) override {
    slice_.values = values_.join(*workspace.pool);
    return std::move(slice_);
  }

 private:
  void append(Slice stored, const SeekPoint& before) {
    Pieces& pieces = slice_.pieces;
    if (values_.empty()) {
      pieces.first_start = stored.pieces.first_start;
      slice_.before = {.tokens = before.tokens + stored.before.tokens,
                       .documents = before.documents + stored.before.documents};
    }
    const int32_t tokens = pieces.tokens();
    for (const auto& [end_value, row] : stored.pieces.entries) {
      pieces.entries.push_back({tokens + end_value, static_cast<int32_t>(before.rows + row)});
    }
    pieces.with_eos += stored.pieces.with_eos;
    values_.add(std::move(stored.values), stored.pieces.tokens());
  }

  std::vector<std::pair<std::unique_ptr<PendingRead<Slice>>, SeekPoint>> reads_;
  int64_t most_bytes_ = 0;
  ValuesJoiner values_;
  Slice slice_;
};

class Joined final : public FileView {
 public:
  Joined(const std::shared_ptr<const IndexedFile>& stored, std::vector<int32_t> starts)
      : FileView(stored, false), starts_(std::move(starts)) {
    file_.bins = stored->bins;
    for (Column& column : file_.columns) {
      std::vector<Chunk> joined(starts_.size() - 1, {.flags = Chunk::kNarrow});
      for (int32_t group = 0; group < std::ssize(joined); ++group) {
        for (const int32_t member : members_of(group)) add(column.chunks[member], joined[group]);
      }
      column.chunks = std::move(joined);
    }
  }

  void scan_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                    const OnLengths& on_lengths) const override {
    for (const int32_t member : members_of(chunk.row_group)) {
      stored_->reader->scan_lengths(store, {stored_.get(), chunk.column_number, member}, workspace,
                                    on_lengths);
    }
  }

  std::unique_ptr<PendingRead<Slice>> read_tokens(Store& store, const ChunkCache& cache,
                                                  const SliceRequest& request,
                                                  Workspace& workspace) const override {
    const auto members = members_of(request.chunk.row_group);
    SliceRequest stored = request;
    stored.wanted = {};
    stored.chunk = {stored_.get(), request.chunk.column_number, members.front()};
    if (members.size() == 1) return stored_->reader->read_tokens(store, cache, stored, workspace);
    if (request.chunk.chunk().tokens > kMaxSliceTokens) {
      throw too_many_tokens(request.chunk, request.chunk.chunk().tokens);
    }
    auto joined = std::make_unique<JoinedRead>();
    SeekPoint before;
    for (const int32_t member : members) {
      stored.chunk.row_group = member;
      const SeekPoint size = stored.chunk.end();
      const int64_t shift = along(request.axis, before);
      stored.range = Range{request.range.begin - shift, request.range.end - shift}.within(
          {0, along(request.axis, size)});
      if (!stored.range.empty()) {
        joined->add(stored_->reader->read_tokens(store, cache, stored, workspace), before);
      }
      before = {0, before.tokens + size.tokens, before.documents + size.documents,
                before.rows + size.rows};
    }
    return joined;
  }

 private:
  static void add(const Chunk& member, Chunk& joined) {
    joined.stored_bytes += member.stored_bytes;
    joined.tokens += member.tokens;
    joined.rows += member.rows;
    joined.documents += member.documents;
    if (member.tokens > 0) joined.flags &= member.flags;
  }

  [[nodiscard]] std::ranges::iota_view<int32_t, int32_t> members_of(int32_t group) const {
    return std::views::iota(starts_[group], starts_[group + 1]);
  }

  std::vector<int32_t> starts_;
};

}  // namespace

std::shared_ptr<const IndexedFile> join_row_groups(const std::shared_ptr<const IndexedFile>& stored,
                                                   std::vector<int32_t> starts) {
  return FileView::entry_of(std::make_shared<const Joined>(stored, std::move(starts)));
}

}  // namespace tokenlane
