#include "formats/parquet/inspect.h"

#include "formats/parquet/arrow_values.h"
#include "formats/parquet/level_scan.h"
#include "formats/parquet/page_stream.h"
#include "formats/parquet/token_decoder.h"

namespace tokenlane {
namespace {

class Inspector {
 public:
  Inspector(ChunkRef chunk, Range allowed, const OnFault& report)
      : chunk_(chunk), allowed_(allowed), report_(report) {}

  void inspect(PageStream& pages, BufferPool& pool) {
    try {
      if (pages.header().kind == PageHeader::Kind::kDictionary) {
        dictionary_.keep(pages.open(), chunk_.column().leaf, pool);
      } else if (pages.header().has_values()) {
        inspect_data(pages.open());
      }
    } catch (const Malformed& cause) {
      damaged(pages.offset(), cause);
    }
  }

  void damaged(int64_t offset, const Malformed& cause) {
    intact_ = false;
    report_({damaged_page(chunk_, offset, cause), chunk_.row_group});
  }

  void finish() {
    try {
      if (intact_) check_counts(chunk_, tally_.end(0), chunk_.end(), true);
    } catch (const DataError& error) {
      report_({error.what(), chunk_.row_group});
    }
  }

 private:
  void inspect_data(const Page& page) {
    if (!intact_) return;  // Rows can no longer be numbered; opening it has checked its checksum.
    const Leaf& leaf = chunk_.column().leaf;
    read_levels(page, leaf, chunk_.chunk().rows, rows_);
    RowFinder finder(tally_.before(rows_, 0), rows_);
    tally_.add(rows_);
    if (std::cmp_greater(rows_.null_count, rows_.nulls.size())) {
      throw Malformed(text("it has ", rows_.null_count, " nulls inside lists"));
    }
    // Nulls have no value, so each one moves the later values an item along.
    int64_t nulls = 0;
    const auto pass_nulls = [&](int64_t value_index) {
      for (; nulls < rows_.null_count && rows_.nulls[nulls] <= value_index + nulls; ++nulls) {
        in_row(finder.find(rows_.nulls[nulls]), [] { return kNullItem; });
      }
    };
    const int64_t count = rows_.items - rows_.null_count;
    decode_with_arrow(leaf, dictionary_.get(), page, count, {0, count}, [&](int64_t at, Int128 id) {
      if (allowed_.begin <= id && id < allowed_.end) return;
      pass_nulls(at);
      in_row(finder.find(at + nulls), [&] { return why_not_allowed(id, allowed_, leaf.role); });
    });
    pass_nulls(count);
  }

  void in_row(RowPosition where, const auto& cause) {
    if (std::exchange(last_row_, where.row) == where.row) return;
    report_(fault_at(chunk_, where, cause()));
  }

  ChunkRef chunk_;
  Range allowed_;
  const OnFault& report_;
  KeptDictionary dictionary_;
  PageRows rows_;
  Tally tally_;
  int64_t last_row_ = -1;
  bool intact_ = true;
};

}  // namespace

void inspect_pages(Store& store, ChunkRef chunk, Range allowed, Workspace& workspace,
                   const OnFault& report) {
  if (chunk.chunk().rows == 0) return;
  Inspector inspector(chunk, allowed, report);
  PageStream pages(store, chunk, PageStream::kWholePages, workspace);
  try {
    while (pages.next()) inspector.inspect(pages, *workspace.pool);
  } catch (const Malformed& cause) {
    inspector.damaged(pages.offset(), cause);
  }
  inspector.finish();
}

}  // namespace tokenlane
