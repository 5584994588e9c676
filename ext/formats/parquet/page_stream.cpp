#include "formats/parquet/page_stream.h"

#include <algorithm>

namespace tokenlane {

PageStream::PageStream(Store& store, ChunkRef chunk, int64_t read_ahead, Workspace& workspace)
    : store_(store),
      chunk_(chunk),
      read_ahead_(read_ahead),
      workspace_(workspace),
      opener_(chunk.column().leaf, chunk.chunk().codec, workspace),
      offset_(chunk.bytes().begin) {}

bool PageStream::next() {
  offset_ += header_.total_bytes();
  const int64_t left = chunk_.bytes().end - offset_;
  if (left == 0) return false;
  // A header's length shows only once it is parsed.
  for (int64_t guess = 128;; guess *= 8) {
    try {
      header_ = parse_page_header(fetch(offset_, guess));
      break;
    } catch (const EndOfBytes&) {
      if (guess >= std::min(left, kMaxPageHeaderBytes)) throw;
    }
  }
  if (header_.total_bytes() > left) throw Malformed("it runs past the end of its column chunk");
  return true;
}

Bytes PageStream::peek(int64_t count) {
  return fetch(offset_ + header_.header_bytes, count).first(count);
}

Page PageStream::open() {
  // The opener keeps its largest buffer, so the pass only ever grows.
  const int64_t needed = (2 * read_ahead_) + header_.stored_bytes + header_.decompressed_bytes;
  if (!permit_ || permit_.get_deleter().amount < needed) {
    permit_.reset();
    permit_ = workspace_.scratch.enter(needed, workspace_.stop);
  }
  return opener_.open(header_, peek(header_.stored_bytes));
}

std::optional<Page> PageStream::open_levels() {
  for (int64_t guess = kPageStarts; guess <= 256 * kKiB; guess *= 4) {
    const Bytes start = peek(std::min<int64_t>(guess, header_.stored_bytes));
    if (auto page = opener_.open_start(header_, start)) return page;
  }
  return std::nullopt;
}

Bytes PageStream::fetch(int64_t offset, int64_t count) {
  const int64_t chunk_end = chunk_.bytes().end;
  if (offset < buffered_.begin || std::min(offset + count, chunk_end) > buffered_.end) {
    const Range wanted{offset, std::min(offset + count + read_ahead_, chunk_end)};
    const int64_t kept = buffered_.holds(offset) ? buffered_.end - offset : 0;
    Buffer fresh = workspace_.pool->take(wanted.size());
    std::ranges::copy(buffer_.bytes().last(kept), fresh.data());
    buffer_ = std::move(fresh);
    buffered_ = {};
    const Stopwatch stopwatch(*workspace_.meter, Activity::kRead);
    store_.read(chunk_.file->info, offset + kept, buffer_.bytes().subspan(kept), workspace_.stop);
    buffered_ = wanted;
  }
  return buffer_.bytes().subspan(offset - buffered_.begin);
}

void for_each_page(Store& store, ChunkRef chunk, int64_t read_ahead, Workspace& workspace,
                   const std::function<bool(PageStream&)>& visit,
                   const std::function<void(PageStream&)>& on_dictionary) {
  PageStream pages(store, chunk, read_ahead, workspace);
  try {
    while (pages.next()) {
      if (workspace.stop.stop_requested()) throw Cancelled();
      if (pages.header().kind == PageHeader::Kind::kDictionary && on_dictionary)
        on_dictionary(pages);
      if (pages.header().has_values() && !visit(pages)) return;
    }
  } catch (const Malformed& cause) {
    throw DataError(damaged_page(chunk, pages.offset(), cause));
  }
}

}  // namespace tokenlane
