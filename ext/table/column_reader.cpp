#include "table/column_reader.h"

#include <algorithm>
#include <optional>

#include "index/footer_counts.h"
#include "table/cell_decoder.h"

namespace tokenlane {
namespace {

struct StoredPage {
  int64_t offset = 0;
  PageHeader header;
  Bytes body;
};

int full_held_bytes(const Leaf& leaf) { return std::max(value_bytes(leaf), 2); }

}  // namespace

int held_bytes(const ChunkRef& chunk) {
  const int32_t flags = chunk.chunk().flags;
  if ((flags & Chunk::kNarrow) != 0) return 2;
  return std::min(full_held_bytes(chunk.column().leaf), (flags & kFitsInt32) != 0 ? 4 : 8);
}

ColumnReader::ColumnReader(const Table& table, KeptPages* kept, ChunkRef chunk, Range rows,
                           Workspace& workspace)
    : store_(table.store()),
      chunk_(chunk),
      rows_(rows),
      kept_(kept != nullptr ? &kept->get(store_, chunk, workspace) : nullptr),
      extent_(kept != nullptr ? RowExtent{}
                              : table.row_maps().locate(store_, chunk, rows, workspace)) {}

int64_t ColumnReader::decoding_bytes() const {
  const Chunk& chunk = chunk_.chunk();
  const int64_t page = scale(chunk.decompressed_bytes, extent_.page_bytes, chunk.stored_bytes);
  return std::min(page, kMaxPageBytes) + (likely_items(chunk_, rows_.size()) * held_bytes(chunk_)) +
         (rows_.size() * int64_t{sizeof(int32_t)});
}

void ColumnReader::fetch(Workspace& workspace) {
  if (kept_ != nullptr) return;
  bytes_ = workspace.pool->take(extent_.bytes());
  const Stopwatch stopwatch(*workspace.meter, Activity::kRead);
  const FileInfo& file = chunk_.file->info;
  const Range dictionary = extent_.dictionary;
  if (dictionary.empty() || dictionary.end == extent_.from.offset) {
    store_.read(file, extent_.from.offset - dictionary.size(), bytes_.bytes(), workspace.stop);
    return;
  }
  store_.read(file, dictionary.begin, bytes_.bytes().first(dictionary.size()), workspace.stop);
  store_.read(file, extent_.from.offset, bytes_.bytes().subspan(dictionary.size()), workspace.stop);
}

Cells ColumnReader::decode(Workspace& workspace) {
  const Buffer spent = std::move(bytes_);
  const auto decode_as = [&]<typename Held>(Held) {
    return kept_ != nullptr ? decode_kept<Held>(workspace) : decode_fetched<Held>(spent, workspace);
  };
  try {
    return with_held_type(held_bytes(chunk_), decode_as);
  } catch (const TooWide&) {
    return with_held_type(full_held_bytes(chunk_.column().leaf), decode_as);
  }
}

template <typename Held>
Cells ColumnReader::decode_fetched(const Buffer& bytes, Workspace& workspace) const {
  CellDecoder<Held> decoder(chunk_, rows_, extent_.from, workspace);
  std::optional<StoredPage> dictionary;
  ByteReader pages(bytes.bytes());
  int64_t offset = extent_.from.offset;
  try {
    PageOpener opener(chunk_.column().leaf, chunk_.chunk().codec, workspace);
    const auto open = [&](const StoredPage& page) {
      offset = page.offset;
      return opener.open(page.header, page.body);
    };
    while (!pages.rest().empty() && !decoder.has_all()) {
      offset = offset_of(pages.rest());
      const PageHeader header = parse_page_header(pages.rest());
      const StoredPage page{offset, header,
                            pages.take(header.total_bytes()).subspan(header.header_bytes)};
      if (header.kind == PageHeader::Kind::kDictionary) dictionary = page;
      if (!header.is_data() || header.values == 0) continue;
      if (dictionary && decoder.lacks_dictionary_for(header))
        decoder.set_dictionary(open(*dictionary));
      decoder.add_page(open(page));
    }
  } catch (const Malformed& cause) {
    throw DataError(chunk_.damage(offset, cause));
  }
  return std::move(decoder).finish();
}

template <typename Held>
Cells ColumnReader::decode_kept(Workspace& workspace) const {
  const auto& [dictionary, pages] = *kept_;
  const auto rows_before = [](const KeptPage& page) { return page.place.rows; };
  auto next = std::ranges::upper_bound(pages, rows_.begin, {}, rows_before) - 1;
  CellDecoder<Held> decoder(chunk_, rows_, next->place, workspace);
  int64_t offset = 0;
  const auto open = [&](const KeptPage& kept) {
    offset = kept.place.offset;
    return kept.page;
  };
  try {
    for (; next != pages.end() && !decoder.has_all(); ++next) {
      if (dictionary && decoder.lacks_dictionary_for(next->page.header))
        decoder.set_dictionary(open(*dictionary));
      decoder.add_page(open(*next));
    }
  } catch (const Malformed& cause) {
    throw DataError(chunk_.damage(offset, cause));
  }
  return std::move(decoder).finish();
}

int64_t ColumnReader::offset_of(Bytes rest) const {
  const int64_t offset = extent_.end - std::ssize(rest);
  const int64_t gap = extent_.from.offset - extent_.dictionary.end;
  return offset < extent_.from.offset ? offset - gap : offset;
}

}  // namespace tokenlane
