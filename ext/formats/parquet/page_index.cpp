#include "formats/parquet/page_index.h"

#include <parquet/exception.h>
#include <parquet/page_index.h>
#include <parquet/properties.h>
#include <parquet/schema.h>

namespace tokenlane {
namespace {

std::optional<std::vector<SeekPoint>> add_up(const ChunkRef& chunk,
                                             const std::vector<parquet::PageLocation>& pages,
                                             const std::vector<int64_t>& histograms) {
  const size_t levels = chunk.column().leaf.max_definition + 1;
  if (pages.empty() || histograms.size() != pages.size() * levels) return std::nullopt;
  const SeekPoint end = chunk.end();
  std::vector<SeekPoint> points;
  SeekPoint point{.offset = chunk.bytes().begin - 1};
  for (size_t page = 0; page < pages.size(); ++page) {
    if (pages[page].offset <= point.offset || pages[page].offset >= end.offset ||
        pages[page].first_row_index != point.rows) {
      return std::nullopt;
    }
    point.offset = pages[page].offset;
    points.push_back(point);
    const int64_t next_row = page + 1 < pages.size() ? pages[page + 1].first_row_index : end.rows;
    if (next_row <= point.rows || next_row > end.rows) return std::nullopt;
    point.documents += next_row - point.rows;
    point.rows = next_row;
    for (size_t level = 0; level < levels; ++level) {
      const int64_t count = histograms[(page * levels) + level];
      if (count < 0 || count > kMaxPageValues) return std::nullopt;
      if (std::cmp_less(level, chunk.column().leaf.item_definition)) {
        point.documents -= count;
      } else {
        point.tokens += count;
      }
    }
    if (point.documents < points.back().documents) return std::nullopt;
  }
  if (point.tokens != end.tokens || point.documents != end.documents) return std::nullopt;
  return points;
}

}  // namespace

std::optional<std::vector<SeekPoint>> points_from_page_index(Store& store, ChunkRef chunk,
                                                             const Workspace& workspace) {
  const Column& column = chunk.column();
  const PageIndex where = page_index_of(chunk);
  if (where.offsets.empty() || where.counts.empty()) return std::nullopt;
  const auto read = [&](Range range) {
    std::vector<uint8_t> bytes(range.size());
    store.read(chunk.file->info, range.begin, bytes, workspace.stop);
    return bytes;
  };
  try {
    const parquet::ReaderProperties properties;
    const parquet::ColumnDescriptor descriptor(
        parquet::schema::PrimitiveNode::Make(
            "item", parquet::Repetition::OPTIONAL,
            static_cast<parquet::Type::type>(column.leaf.physical_type)),
        column.leaf.max_definition, column.leaf.max_repetition);
    const auto counts = parquet::ColumnIndex::Make(descriptor, read(where.counts).data(),
                                                   where.counts.size(), properties);
    if (!counts->has_definition_level_histograms()) return std::nullopt;
    const auto offsets =
        parquet::OffsetIndex::Make(read(where.offsets).data(), where.offsets.size(), properties);
    return add_up(chunk, offsets->page_locations(), counts->definition_level_histograms());
  } catch (const parquet::ParquetException&) {
    return std::nullopt;  // The pages themselves will say.
  }
}

}  // namespace tokenlane
