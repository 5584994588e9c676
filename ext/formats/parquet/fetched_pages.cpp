#include "formats/parquet/fetched_pages.h"

#include <optional>

namespace tokenlane {
namespace {

struct StoredPage {
  int64_t offset = 0;
  PageHeader header;
  Bytes body;
};

StoredPage take_page(ByteReader& pages, int64_t offset) {
  const PageHeader header = parse_page_header(pages.rest());
  return {offset, header, pages.take(header.total_bytes()).subspan(header.header_bytes)};
}

}  // namespace

FetchedPages::FetchedPages(Store& store, ChunkRef chunk, const Extent& extent, Workspace& workspace)
    : chunk_(chunk), extent_(extent), bytes_(workspace.pool->take(extent.bytes())) {
  const Stopwatch stopwatch(*workspace.meter, Activity::kRead);
  const FileInfo& file = chunk.file->info;
  const Range dictionary = extent.dictionary;
  if (dictionary.empty() || dictionary.end == extent.from.offset) {
    store.read(file, extent.from.offset - dictionary.size(), bytes_.bytes(), workspace.stop);
    return;
  }
  store.read(file, dictionary.begin, bytes_.bytes().first(dictionary.size()), workspace.stop);
  store.read(file, extent.from.offset, bytes_.bytes().subspan(dictionary.size()), workspace.stop);
}

void FetchedPages::show(PageSink& sink, Workspace& workspace) const {
  PageOpener opener(chunk_.column().leaf, chunk_.chunk().codec, workspace);
  std::optional<StoredPage> dictionary;
  bool dictionary_shown = false;
  bool wants_more = true;
  for (ByteReader pages(bytes_.bytes()); wants_more && !pages.rest().empty();) {
    if (workspace.stop.stop_requested()) throw Cancelled();
    const int64_t offset = offset_of(pages.rest());
    blaming_page(chunk_, offset, [&] {
      const StoredPage page = take_page(pages, offset);
      if (page.header.kind == PageHeader::Kind::kDictionary) {
        if (dictionary) throw Malformed("it is a second dictionary");
        dictionary = page;
      }
      if (!page.header.has_values()) return;
      if (dictionary && uses_dictionary(page.header) && !std::exchange(dictionary_shown, true)) {
        blaming_page(chunk_, dictionary->offset, [&] {
          sink.set_dictionary(opener.open(dictionary->header, dictionary->body));
        });
      }
      wants_more = sink.add_page(opener.open(page.header, page.body), offset);
    });
  }
}

int64_t FetchedPages::offset_of(Bytes rest) const {
  const int64_t offset = extent_.to.offset - std::ssize(rest);
  const int64_t gap = extent_.from.offset - extent_.dictionary.end;
  return offset < extent_.from.offset ? offset - gap : offset;
}

}  // namespace tokenlane
