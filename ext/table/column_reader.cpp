#include "table/column_reader.h"

#include <algorithm>
#include <optional>

#include "index/footer_counts.h"
#include "table/outline.h"
#include "table/value_reader.h"

namespace tokenlane {
namespace {

// A dictionary is opened only once a page uses it, since it may be far larger than the rows wanted.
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

ColumnReader::ColumnReader(const Table& table, ChunkRef chunk, Range rows, Workspace& workspace)
    : store_(table.store()),
      chunk_(chunk),
      rows_(rows),
      extent_(table.row_maps().locate(store_, chunk, rows, workspace)) {}

int64_t ColumnReader::decoding_bytes() const {
  const Chunk& chunk = chunk_.chunk();
  const int64_t page = scale(chunk.decompressed_bytes, extent_.page_bytes, chunk.stored_bytes);
  return std::min(page, kMaxPageBytes) + (likely_items() * held_bytes(chunk_)) +
         (rows_.size() * int64_t{sizeof(int32_t)});
}

void ColumnReader::fetch(Workspace& workspace) {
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
  const auto decode_spent = [&]<typename Held>(Held) { return decode_as<Held>(spent, workspace); };
  try {
    return with_held_type(held_bytes(chunk_), decode_spent);
  } catch (const TooWide&) {
    return with_held_type(full_held_bytes(chunk_.column().leaf), decode_spent);
  }
}

template <typename Held>
Cells ColumnReader::decode_as(const Buffer& bytes, Workspace& workspace) const {
  const Leaf& leaf = chunk_.column().leaf;
  Cells cells{.held_bytes = sizeof(Held)};
  int64_t decoded = 0;
  Outline outline(leaf, rows_, extent_.from);
  ValueReader<Held> reader(leaf, *workspace.pool);
  std::optional<StoredPage> dictionary;
  ByteReader pages(bytes.bytes());
  int64_t offset = extent_.from.offset;
  try {
    PageOpener opener(leaf, chunk_.chunk().codec, workspace);
    while (!pages.rest().empty() && outline.rows_begun() <= rows_.end) {
      if (workspace.stop.stop_requested()) throw Cancelled();
      offset = offset_of(pages.rest());
      const PageHeader header = parse_page_header(pages.rest());
      const Bytes body = pages.take(header.total_bytes()).subspan(header.header_bytes);
      if (header.kind == PageHeader::Kind::kDictionary) dictionary = {offset, header, body};
      if (!header.is_data() || header.values == 0) continue;
      if (dictionary && uses_dictionary(header)) {
        const int64_t page_offset = std::exchange(offset, dictionary->offset);
        reader.set_dictionary(opener.open(dictionary->header, dictionary->body));
        dictionary.reset();
        offset = page_offset;
      }

      const Page page = opener.open(header, body);
      const Stopwatch stopwatch(*workspace.meter, Activity::kDecode);
      const auto [count, wanted] = outline.add_page(page);
      reserve<Held>(cells.values, decoded, outline.items(), *workspace.pool);
      reader.decode(page, count, wanted, cells.values.data<Held>() + decoded);
      decoded += wanted.size();
    }
  } catch (const Malformed& cause) {
    throw DataError(chunk_.damage(offset, cause));
  }
  if (outline.rows_begun() < rows_.end || outline.rows_begun() > chunk_.chunk().rows) {
    throw miscounted_rows(chunk_);
  }
  std::move(outline).finish(cells, *workspace.pool);
  return cells;
}

// A footer can claim any count, so the guess is capped.
int64_t ColumnReader::likely_items() const {
  constexpr int64_t kLargestGuess = int64_t{1} << 24;
  const int64_t average = scale(chunk_.chunk().tokens, rows_.size(), chunk_.chunk().rows);
  return std::min(average + (average / 16) + 1, kLargestGuess);
}

template <typename Held>
void ColumnReader::reserve(Buffer& values, int64_t kept, int64_t items, BufferPool& pool) const {
  const int64_t room = values.size() / int64_t{sizeof(Held)};
  if (room > 0 && items <= room) return;
  if (items > std::min(chunk_.chunk().tokens, kMaxSliceTokens)) {
    if (items > chunk_.chunk().tokens) throw Malformed("it has more values than the footer says");
    throw DataError(text(chunk_.name(), ": rows that are read together hold more than ",
                         kMaxSliceTokens, " values. Shorten their lists, or lower block_values."));
  }
  Buffer larger = pool.take(std::max({items, 2 * room, likely_items()}) * int64_t{sizeof(Held)});
  std::copy_n(values.data<Held>(), kept, larger.data<Held>());
  values = std::move(larger);
}

int64_t ColumnReader::offset_of(Bytes rest) const {
  const int64_t offset = extent_.end - std::ssize(rest);
  const int64_t gap = extent_.from.offset - extent_.dictionary.end;
  return offset < extent_.from.offset ? offset - gap : offset;
}

}  // namespace tokenlane
