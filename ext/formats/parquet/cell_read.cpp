#include "formats/parquet/cell_read.h"

#include <algorithm>

#include "formats/parquet/cell_decoder.h"
#include "formats/parquet/kept_pages.h"
#include "formats/parquet/row_map.h"

namespace tokenlane {
namespace {

class CellRead final : public PendingRead<Cells> {
 public:
  CellRead(Store& store, const ChunkCache& cache, const CellRequest& request, Workspace& workspace)
      : store_(store), chunk_(request.chunk), rows_(request.rows) {
    if (request.keep) {
      kept_ = cache.get<KeptPages>(chunk_, workspace.stop,
                                   [&] { return KeptPages(store, chunk_, workspace); });
    } else {
      extent_ = locate_rows(store, cache, request, workspace);
    }
  }

  [[nodiscard]] int64_t fetched_bytes() const override { return extent_.bytes(); }

  // The cells count too: the caller keeps only a copy that is cut to shape.
  [[nodiscard]] int64_t decoding_bytes() const override {
    const Chunk& chunk = chunk_.chunk();
    const int64_t page = scale(chunk.decompressed_bytes, extent_.page_bytes, chunk.stored_bytes);
    return std::min(page, kMaxPageBytes) +
           (likely_items(chunk_, rows_.size()) * held_bytes(chunk_)) +
           scale(text_bytes(chunk_.column().leaf, chunk), rows_.size(), chunk.rows) +
           (rows_.size() * int64_t{sizeof(int32_t)});
  }

  void fetch(Workspace& workspace) override {
    if (!kept_) pages_ = FetchedPages(store_, chunk_, extent_, workspace);
  }

  Cells decode(Workspace& workspace) override try {
    const FetchedPages spent = std::move(pages_);
    const auto decode_as = [&]<typename Held>(Held) {
      CellDecoder<Held> decoder(chunk_, rows_, kept_ ? kept_->point_of(rows_.begin) : extent_.from,
                                workspace);
      if (kept_) {
        kept_->show(rows_.begin, decoder, workspace);
      } else {
        spent.show(decoder, workspace);
      }
      return std::move(decoder).finish();
    };
    try {
      return with_held_type(held_bytes(chunk_), decode_as);
    } catch (const TooWide&) {
      return with_held_type(full_held_bytes(chunk_.column().leaf), decode_as);
    }
  } catch (const TimeOutOfRange&) {
    throw DataError(text(chunk_.name(), ": has an INT96 timestamp outside the years 1678 to 2261,",
                         " which 64 bits of nanoseconds cannot hold. Write it in microseconds: in",
                         " Spark, set spark.sql.parquet.outputTimestampType to TIMESTAMP_MICROS."));
  }

 private:
  Store& store_;
  ChunkRef chunk_;
  Range rows_;
  std::shared_ptr<const KeptPages> kept_;
  // These two are empty if the chunk is kept.
  Extent extent_;
  FetchedPages pages_;
};

}  // namespace

std::unique_ptr<PendingRead<Cells>> read_parquet_cells(Store& store, const ChunkCache& cache,
                                                       const CellRequest& request,
                                                       Workspace& workspace) {
  return std::make_unique<CellRead>(store, cache, request, workspace);
}

}  // namespace tokenlane
