#include "formats/parquet/token_read.h"

#include <algorithm>

#include "catalog/cutter.h"
#include "formats/parquet/fetched_pages.h"
#include "formats/parquet/level_scan.h"
#include "formats/parquet/token_decoder.h"

namespace tokenlane {
namespace {

// A page is huge if it has this many blocks' tokens, and more bytes than the usual megabyte.
constexpr int64_t kHugePageBlocks = 4;
constexpr int64_t kHugePageBytes = 1'500'000;

// The footer promised 16-bit values and was wrong.
struct NotNarrow : std::exception {};

int64_t most_values(const SliceRequest& request, const Extent& extent) {
  const int64_t in_pages = extent.to.tokens - extent.from.tokens;
  const int64_t most =
      counts_tokens(request.axis) ? std::min(request.range.size(), in_pages) : in_pages;
  if (most > kMaxSliceTokens) throw too_many_tokens(request.chunk, most);
  return most;
}

void warn_of_huge_page(const SliceRequest& request, const Page& page, int64_t page_tokens,
                       Meter& meter) {
  const int64_t block_tokens = request.block_tokens;
  if (block_tokens == 0) return;
  if (page_tokens < kHugePageBlocks * block_tokens || std::ssize(page.values) < kHugePageBytes)
    return;
  meter.raise(Notice::kRereads, [&] {
    return text(request.chunk.name(), " has a page of ", page_tokens, " tokens. A page is read",
                " and decompressed whole for each block of ", block_tokens, " in it, so it costs",
                " about ", divide_up(page_tokens, block_tokens), " times the usual reads and CPU.",
                " Write the files again with pages of about a megabyte, as pyarrow does; in",
                " DuckDB, set ROW_GROUP_SIZE 2048.");
  });
}

// Decodes a slice's tokens as T.
template <typename T>
class TokenSink final : public PageSink {
 public:
  TokenSink(Store& store, const SliceRequest& request, const Extent& extent, Workspace& workspace)
      : store_(store),
        request_(request),
        extent_(extent),
        workspace_(workspace),
        leaf_(request.chunk.column().leaf),
        decoder_(leaf_, sizeof(T) == 2 ? 0 : static_cast<T>(allowed_values(leaf_.role).begin),
                 *workspace.pool),
        cutter_(request.axis, request.range, extent.from, request.wanted),
        tally_(first_point(extent)),
        values_(workspace.pool->take(most_values(request, extent) * int64_t{sizeof(T)})) {}

  void set_dictionary(const Page& page) override { decoder_.set_dictionary(page); }

  bool add_page(const Page& page, int64_t offset) override {
    const Stopwatch stopwatch(*workspace_.meter, Activity::kDecode);
    read_levels(page, leaf_, request_.chunk.chunk().rows, rows_);
    const SeekPoint point = tally_.before(rows_, offset);
    tally_.add(rows_);
    if (rows_.null_count > 0) refuse_null(request_.chunk, find_row(point, rows_.nulls[0]));
    if (rows_.inner_width != 0 && rows_.inner_width != request_.width) {
      throw uneven_lists(request_.chunk.name());
    }
    if (point.tokens + rows_.items > extent_.to.tokens) return false;  // finish() refuses it.
    const Range taken = cutter_.add_rows(point, rows_.continued, rows_.lengths);
    try {
      if (const std::span<const Range> needed = cutter_.needed(); !needed.empty()) {
        T* out = values_.data<T>() + decoded_ + (needed.front().begin - taken.begin);
        decoder_.decode(page, rows_.items, needed, out);
      }
    } catch (const BadValue& bad) {
      const Range allowed = allowed_values(leaf_.role);
      if (allowed.begin <= bad.value && bad.value < allowed.end) throw NotNarrow();
      const std::string cause = why_not_allowed(bad.value, allowed, leaf_.role);
      throw DataError(fault_at(request_.chunk, find_row(point, bad.index), cause).message);
    }
    decoded_ += taken.size();
    warn_of_huge_page(request_, page, rows_.items, *workspace_.meter);
    return true;
  }

  Slice finish() && {
    check_counts(request_.chunk, tally_.end(0), extent_.to, extent_.has_rows);
    Slice slice = std::move(cutter_).finish(extent_.to, extent_.has_rows);
    slice.values = {std::move(values_), sizeof(T) == 2};
    return slice;
  }

 private:
  static SeekPoint first_point(const Extent& extent) {
    SeekPoint point = extent.from;
    if (!extent.has_rows && point.tokens > 0) point.carried = 1;  // A row may be open.
    return point;
  }

  // Where an item of the current page lies.
  [[nodiscard]] RowPosition find_row(const SeekPoint& point, int64_t item) const {
    if (extent_.has_rows) return RowFinder(point, rows_).find(item);
    // The pages were found without row numbers. For a message they are worth a pass.
    Workspace aside(workspace_.stop);
    RowPosition where;
    scan_levels(store_, request_.chunk, aside, [&](const SeekPoint& page, const PageRows& rows) {
      if (page.offset == point.offset) where = RowFinder(page, rows).find(item);
    });
    return where;
  }

  Store& store_;
  const SliceRequest& request_;
  const Extent& extent_;
  Workspace& workspace_;
  Leaf leaf_;
  TokenDecoder<T> decoder_;
  Cutter cutter_;
  Tally tally_;
  PageRows rows_;
  Buffer values_;
  int64_t decoded_ = 0;
};

class TokenRead final : public PendingRead<Slice> {
 public:
  TokenRead(Store& store, const SliceRequest& request, const Extent& extent)
      : store_(store), request_(request), extent_(extent) {}

  [[nodiscard]] int64_t fetched_bytes() const override { return extent_.bytes(); }

  [[nodiscard]] int64_t decoding_bytes() const override {
    const Chunk& chunk = request_.chunk.chunk();
    const int64_t page = scale(chunk.decompressed_bytes, extent_.page_tokens, chunk.tokens + 1);
    return std::min(page, kMaxPageBytes);
  }

  void fetch(Workspace& workspace) override {
    pages_ = FetchedPages(store_, request_.chunk, extent_, workspace);
  }

  Slice decode(Workspace& workspace) override {
    const FetchedPages spent = std::move(pages_);
    const auto decode_as = [&]<typename T>(T) {
      TokenSink<T> sink(store_, request_, extent_, workspace);
      spent.show(sink, workspace);
      return std::move(sink).finish();
    };
    if ((request_.chunk.chunk().flags & Chunk::kNarrow) == 0) return decode_as(int32_t{});
    try {
      return decode_as(uint16_t{});
    } catch (const NotNarrow&) {
      return decode_as(int32_t{});
    }
  }

 private:
  Store& store_;
  SliceRequest request_;
  Extent extent_;
  FetchedPages pages_;
};

}  // namespace

std::unique_ptr<PendingRead<Slice>> read_parquet_tokens(Store& store, const ChunkCache& cache,
                                                        const SliceRequest& request,
                                                        Workspace& workspace) {
  return std::make_unique<TokenRead>(store, request,
                                     locate_tokens(store, cache, request, workspace));
}

}  // namespace tokenlane
