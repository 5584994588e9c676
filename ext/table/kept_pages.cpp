#include "table/kept_pages.h"

#include <algorithm>

#include "index/page_stream.h"

namespace tokenlane {
namespace {

KeptPage keep(const Page& page, const RowPlace& place, BufferPool& pool) {
  KeptPage kept{place, page,
                pool.take(std::ssize(page.repetition) + std::ssize(page.definition) +
                          std::ssize(page.values))};
  uint8_t* next = kept.bytes.data();
  for (Bytes* section : {&kept.page.repetition, &kept.page.definition, &kept.page.values}) {
    std::ranges::copy(*section, next);
    *section = {next, section->size()};
    next += section->size();
  }
  return kept;
}

KeptChunk read_chunk(Store& store, ChunkRef chunk, BufferPool& pool, Workspace& workspace) {
  const bool remote = store.requests_in_flight() > 0;
  PageStream pages(store, chunk, remote ? PageStream::kWholePages : 64 * kKiB, workspace);
  KeptChunk kept;
  int64_t rows = 0;
  try {
    while (pages.next()) {
      if (workspace.stop.stop_requested()) throw Cancelled();
      RowPlace place{pages.offset(), rows};
      if (pages.header().kind == PageHeader::Kind::kDictionary) {
        kept.dictionary = keep(pages.open(), place, pool);
      }
      if (!pages.header().is_data() || pages.header().values == 0) continue;
      const Page page = pages.open();
      rows += count_rows(page.repetition, page.header, chunk.column().leaf, place);
      kept.pages.push_back(keep(page, place, pool));
    }
  } catch (const Malformed& cause) {
    throw DataError(chunk.damage(pages.offset(), cause));
  }
  if (rows != chunk.chunk().rows) throw miscounted_rows(chunk);
  return kept;
}

}  // namespace

const KeptChunk& KeptPages::get(Store& store, ChunkRef chunk, Workspace& workspace) {
  Slot& slot = slot_of(chunk);
  const Gate::Pass turn = slot.reader.enter(1, workspace.stop);
  if (slot.chunk.pages.empty()) slot.chunk = read_chunk(store, chunk, *pool_, workspace);
  return slot.chunk;
}

void KeptPages::prepare(Store& store, ChunkRef chunk, Workspace& workspace) {
  if (!slot_of(chunk).begun.exchange(true)) get(store, chunk, workspace);
}

KeptPages::Slot& KeptPages::slot_of(const ChunkRef& chunk) {
  const std::scoped_lock lock(mutex_);
  return slots_[&chunk.chunk()];
}

}  // namespace tokenlane
