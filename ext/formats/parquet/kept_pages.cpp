#include "formats/parquet/kept_pages.h"

#include <algorithm>

#include "formats/parquet/page_stream.h"
#include "formats/parquet/row_map.h"

namespace tokenlane {

KeptPages::Kept::Kept(const Page& opened, const SeekPoint& start, BufferPool& pool)
    : point(start),
      page(opened),
      bytes(pool.take(std::ssize(page.repetition) + std::ssize(page.definition) +
                      std::ssize(page.values))) {
  uint8_t* next = bytes.data();
  for (Bytes* section : {&page.repetition, &page.definition, &page.values}) {
    std::ranges::copy(*section, next);
    *section = {next, section->size()};
    next += section->size();
  }
}

KeptPages::KeptPages(Store& store, ChunkRef chunk, Workspace& workspace) : chunk_(chunk) {
  const auto pool = std::make_shared<BufferPool>(0);  // Apart from the budget of the workspace's.
  const int64_t read_ahead =
      store.is_remote(chunk.file->info) ? PageStream::kWholePages : 64 * kKiB;
  int64_t rows = 0;
  for_each_page(
      store, chunk, read_ahead, workspace,
      [&](PageStream& pages) {
        SeekPoint point{.offset = pages.offset(), .rows = rows};
        const Page page = pages.open();
        rows += count_rows(page.repetition, page.header, chunk.column().leaf, point);
        pages_.emplace_back(page, point, *pool);
        return true;
      },
      [&](PageStream& pages) {
        dictionary_.emplace(pages.open(), SeekPoint{.offset = pages.offset()}, *pool);
      });
  if (rows != chunk.chunk().rows) throw miscounted_rows(chunk);
}

void KeptPages::show(int64_t row, PageSink& sink, const Workspace& workspace) const {
  bool dictionary_shown = false;
  bool wants_more = true;
  for (auto next = page_of(row); wants_more && next != pages_.end(); ++next) {
    if (workspace.stop.stop_requested()) throw Cancelled();
    if (dictionary_ && uses_dictionary(next->page.header) &&
        !std::exchange(dictionary_shown, true)) {
      blaming_page(chunk_, dictionary_->point.offset,
                   [&] { sink.set_dictionary(dictionary_->page); });
    }
    const int64_t offset = next->point.offset;
    wants_more = blaming_page(chunk_, offset, [&] { return sink.add_page(next->page, offset); });
  }
}

std::vector<KeptPages::Kept>::const_iterator KeptPages::page_of(int64_t row) const {
  return std::ranges::upper_bound(pages_, row, {}, [](const Kept& it) { return it.point.rows; }) -
         1;
}

}  // namespace tokenlane
