#include "decode/slice.h"

#include <algorithm>
#include <limits>

#include "decode/faults.h"
#include "decode/value_decoder.h"

namespace tokenlane {
namespace {

// The footer promised 16-bit values and was wrong.
struct NotNarrow : std::exception {};

int64_t most_values(const SliceRequest& request, const Extent& extent) {
  const int64_t in_pages = extent.to.tokens - extent.from.tokens;
  const bool by_tokens = request.axis == Axis::kTokens || request.axis == Axis::kTokensAndEos;
  const int64_t most = by_tokens ? std::min(request.range.size(), in_pages) : in_pages;
  if (most > kMaxSliceTokens) {
    throw DataError(text(request.chunk.name(), ": rows that are read together hold ", most,
                         " tokens, over the limit of ", kMaxSliceTokens, ". Split those rows."));
  }
  return most;
}

}  // namespace

void Values::copy(int64_t first, int64_t count, int32_t* out) const {
  if (narrow) {
    best_kernels().widen(buffer.data<uint16_t>() + first, count, out);
  } else {
    std::copy_n(buffer.data<int32_t>() + first, count, out);
  }
}

SliceReader::SliceReader(Store& store, const PageMaps& maps, const SliceRequest& request,
                         Workspace& workspace)
    : store_(store),
      request_(request),
      extent_(maps.locate(store, request.chunk, request.axis, request.range, request.need_rows,
                          workspace)) {}

int64_t SliceReader::scratch_bytes() const {
  const Chunk& chunk = request_.chunk.chunk();
  const int64_t page = scale(chunk.decompressed_bytes, extent_.page_tokens, chunk.tokens + 1);
  return extent_.bytes() + std::min(page, kMaxPageBytes);
}

void SliceReader::fetch(Workspace& workspace) {
  bytes_ = workspace.pool->take(extent_.bytes());
  const Stopwatch stopwatch(*workspace.meter, Activity::kRead);
  const FileInfo& file = request_.chunk.file->info;
  const Range dictionary = extent_.dictionary;
  if (dictionary.end == extent_.from.offset) {
    store_.read(file, dictionary.begin, bytes_.bytes(), workspace.stop);
    return;
  }
  store_.read(file, dictionary.begin, bytes_.bytes().first(dictionary.size()), workspace.stop);
  store_.read(file, extent_.from.offset, bytes_.bytes().subspan(dictionary.size()), workspace.stop);
}

Slice SliceReader::decode(Workspace& workspace) {
  const Buffer spent = std::move(bytes_);
  if ((request_.chunk.chunk().flags & Chunk::kNarrow) == 0)
    return decode_as<int32_t>(spent, workspace);
  try {
    return decode_as<uint16_t>(spent, workspace);
  } catch (const NotNarrow&) {
    return decode_as<int32_t>(spent, workspace);
  }
}

template <typename T>
Slice SliceReader::decode_as(const Buffer& bytes, Workspace& workspace) const {
  const ChunkRef& chunk = request_.chunk;
  const Leaf& leaf = chunk.column().leaf;
  const Range allowed = allowed_values(request_.role);
  Slice slice;
  slice.values = {workspace.pool->take(most_values(request_, extent_) * int64_t{sizeof(T)}),
                  sizeof(T) == 2};
  T* out = slice.values.buffer.data<T>();

  ValueDecoder<T> decoder(leaf, sizeof(T) == 2 ? 0 : static_cast<T>(allowed.begin),
                          *workspace.pool);
  Cutter cutter(request_.axis, request_.range, extent_);
  Place place = extent_.from;
  if (!extent_.has_rows && place.tokens > 0) place.carried = 1;  // A row may be open.
  Tally tally(place);
  PageRows rows;
  ByteReader pages(bytes.bytes());
  try {
    PageOpener opener(leaf, chunk.chunk().codec, workspace);
    while (!pages.rest().empty()) {
      if (workspace.stop.stop_requested()) throw Cancelled();
      place.offset = offset_of(pages.rest());
      const PageHeader header = parse_page_header(pages.rest());
      const Bytes body = pages.take(header.total_bytes()).subspan(header.header_bytes);
      if (header.kind == PageHeader::Kind::kDictionary) {
        decoder.set_dictionary(opener.open(header, body));
      }
      if (!header.is_data() || header.values == 0) continue;

      const Page page = opener.open(header, body);
      const Stopwatch stopwatch(*workspace.meter, Activity::kDecode);
      read_levels(page, leaf, chunk.chunk().rows, rows);
      place = tally.before(rows, place.offset);
      tally.add(rows);
      if (rows.null_count > 0) refuse_null(chunk, find_row(place, rows, rows.nulls[0], workspace));
      if (place.tokens + rows.items > extent_.to.tokens) break;  // Too many: refused below.
      const Range wanted = cutter.add_page(place, rows);
      decoder.decode(page, rows.items, wanted, out);
      out += wanted.size();
      slice.largest_page_tokens = std::max(slice.largest_page_tokens, rows.items);
    }
  } catch (const Malformed& cause) {
    throw DataError(chunk.damage(place.offset, cause));
  } catch (const BadValue& bad) {
    if (allowed.begin <= bad.value && bad.value < allowed.end) throw NotNarrow();
    throw DataError(text(describe(chunk, find_row(place, rows, bad.index, workspace)), ": ",
                         why_not_allowed(bad.value, allowed, request_.role)));
  }
  check_counts(chunk, tally.end(0), extent_.to, extent_.has_rows);
  slice.before = cutter.before();
  slice.pieces = std::move(cutter).finish();
  return slice;
}

int64_t SliceReader::offset_of(Bytes rest) const {
  const int64_t offset = extent_.to.offset - std::ssize(rest);
  const int64_t gap = extent_.from.offset - extent_.dictionary.end;
  return offset < extent_.from.offset ? offset - gap : offset;
}

RowPosition SliceReader::find_row(const Place& place, const PageRows& rows, int64_t item,
                                  const Workspace& workspace) const {
  if (extent_.has_rows) return RowFinder(place, rows).find(item);
  // The pages were found without row numbers. For a message they are worth a pass.
  Workspace aside(workspace.stop);
  RowPosition where;
  scan_levels(store_, request_.chunk, aside, [&](const Place& page, const PageRows& page_rows) {
    if (page.offset == place.offset) where = RowFinder(page, page_rows).find(item);
  });
  return where;
}

Slice read_slice(Store& store, const PageMaps& maps, const SliceRequest& request,
                 Workspace& workspace) {
  SliceReader reader(store, maps, request, workspace);
  const Gate::Pass pass = workspace.scratch.enter(reader.scratch_bytes(), workspace.stop);
  reader.fetch(workspace);
  return reader.decode(workspace);
}

}  // namespace tokenlane
