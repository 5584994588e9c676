#include "catalog/by_token.h"

#include <algorithm>

#include "catalog/alignment.h"
#include "catalog/file_view.h"

namespace tokenlane {
namespace {

// Only the tokens tell where a range lies if it counts an added EOS, so they are read first. They
// are a small part of the bytes.
class WideRead final : public PendingRead<Slice> {
 public:
  WideRead(Store& store, const ChunkCache& cache, SliceRequest request, Workspace& workspace)
      : store_(store), chunk_(request.chunk), width_(request.width) {
    const SliceRequest tokens{chunk_.in_column(0), request.axis, request.range, true};
    slice_ = read_slice(store, cache, tokens, workspace);
    slice_.values = {.width = width_};
    request.axis = Axis::kTokens;
    request.range = {slice_.before.tokens * width_,
                     (slice_.before.tokens + slice_.pieces.tokens()) * width_};
    request.need_rows = true;
    request.block_tokens = 0;
    request.wanted = {};
    if (request.range.size() > kMaxSliceTokens) throw too_many_tokens(chunk_, request.range.size());
    if (request.range.empty()) return;
    values_ = chunk_.reader().read_tokens(store, cache, request, workspace);
  }

  [[nodiscard]] int64_t fetched_bytes() const override {
    return values_ ? values_->fetched_bytes() : 0;
  }
  [[nodiscard]] int64_t decoding_bytes() const override {
    return values_ ? values_->decoding_bytes() : 0;
  }

  void fetch(Workspace& workspace) override {
    if (values_) values_->fetch(workspace);
  }

  Slice decode(Workspace& workspace) override {
    if (!values_) return std::move(slice_);
    Slice flat = values_->decode(workspace);
    std::span<const Pieces::Entry> pieces = slice_.pieces.entries;
    if (pieces.front().end_value == 0) pieces = pieces.subspan(1);  // It is only an added EOS.
    const auto agree = [&](Pieces::Entry tokens, Pieces::Entry values) {
      return Pieces::Entry{tokens.end_value * width_, tokens.row} == values;
    };
    if (!std::ranges::equal(pieces, flat.pieces.entries, agree)) {
      Workspace aside(workspace.stop);
      refuse_misaligned(store_, chunk_, aside);
    }
    slice_.values = {std::move(flat.values.buffer), flat.values.narrow, width_};
    return std::move(slice_);
  }

 private:
  Store& store_;
  ChunkRef chunk_;
  int32_t width_;
  Slice slice_;
  std::unique_ptr<PendingRead<Slice>> values_;
};

class ByToken final : public FileView {
 public:
  explicit ByToken(const std::shared_ptr<const IndexedFile>& stored)
      : FileView(stored, stored->reader->format().has_row_groups) {
    file_.bins = stored->bins;
    for (int32_t number = 0; number < std::ssize(file_.columns); ++number) {
      Column& column = file_.columns[number];
      column.width = values_a_token(*stored, number);
      for (Chunk& chunk : column.chunks) chunk.tokens /= column.width;
    }
  }

  void scan_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                    const OnLengths& on_lengths) const override {
    if (chunk.column().width > 1) chunk.column_number = 0;
    stored_->reader->scan_lengths(store, as_stored(chunk), workspace, on_lengths);
  }

  std::vector<int64_t> document_lengths(Store& store, ChunkRef chunk, Range documents,
                                        Workspace& workspace) const override {
    return stored_->reader->document_lengths(store, as_stored(chunk), documents, workspace);
  }

  std::unique_ptr<PendingRead<Slice>> read_tokens(Store& store, const ChunkCache& cache,
                                                  const SliceRequest& request,
                                                  Workspace& workspace) const override {
    SliceRequest inner = request;
    inner.chunk = as_stored(request.chunk);
    inner.width = request.chunk.column().width;
    if (inner.width == 1) return stored_->reader->read_tokens(store, cache, inner, workspace);
    return std::make_unique<WideRead>(store, cache, inner, workspace);
  }
};

}  // namespace

int32_t values_a_token(const IndexedFile& file, int32_t column) {
  const Column& own = file.columns.at(column);
  if (own.leaf.role != Role::kAligned || own.leaf.max_repetition < 2) return 1;
  if (own.width > 1) return own.width;
  int64_t values = 0;
  int64_t tokens = 0;
  for (const Chunk& chunk : own.chunks) values += chunk.tokens;
  for (const Chunk& chunk : file.columns[0].chunks) tokens += chunk.tokens;
  tokens = std::max<int64_t>(tokens, 1);
  return static_cast<int32_t>(
      std::clamp<int64_t>((values + (tokens / 2)) / tokens, 1, kMaxSliceTokens));
}

std::shared_ptr<const IndexedFile> by_token(const std::shared_ptr<const IndexedFile>& stored) {
  for (int32_t number = 1; number < std::ssize(stored->columns); ++number) {
    if (values_a_token(*stored, number) != stored->columns[number].width) {
      return FileView::entry_of(std::make_shared<const ByToken>(stored));
    }
  }
  return stored;
}

}  // namespace tokenlane
