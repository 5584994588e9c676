#include "formats/parquet/footer_counts.h"

#include <parquet/metadata.h>
#include <parquet/size_statistics.h>
#include <parquet/statistics.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <numeric>
#include <optional>
#include <string_view>

#include "support/byte_reader.h"
#include "support/limits.h"

namespace tokenlane {
namespace {

// Whether this writer's `null_count` is known to count empty rows. That of polars 0.20 and of Arrow
// before 6 does not, and a writer that is not known gets no benefit of the doubt.
bool counts_empty_rows(std::string_view writer) {
  struct Known {
    std::string_view prefix;
    int since_major;
  };
  static constexpr std::array<Known, 5> kKnown{{{"parquet-cpp-arrow version ", 6},
                                                {"parquet-mr version ", 1},
                                                {"parquet-rs version ", 50},
                                                {"DuckDB version v", 2},
                                                {"Polars (python) version ", 2}}};
  return std::ranges::any_of(kKnown, [&](const Known& known) {
    if (!writer.starts_with(known.prefix)) return false;
    int major = 0;
    std::from_chars(writer.data() + known.prefix.size(), writer.data() + writer.size(), major);
    return major >= known.since_major;
  });
}

// The empty and null rows, by the histogram of definition levels. Also notes null items.
std::optional<int64_t> empty_rows_by_histogram(const parquet::ColumnChunkMetaData& meta,
                                               const Leaf& leaf, Chunk& chunk) {
  const auto sizes = meta.size_statistics();
  if (!sizes) return std::nullopt;
  const std::vector<int64_t>& levels = sizes->definition_level_histogram;
  const int64_t values = meta.num_values();
  if (std::ssize(levels) != leaf.max_definition + 1 ||
      std::ranges::any_of(levels, [&](int64_t count) { return count < 0 || count > values; }) ||
      std::reduce(levels.begin(), levels.end()) != values) {
    return std::nullopt;
  }
  const int64_t empty = std::reduce(levels.begin(), levels.begin() + leaf.item_definition);
  if (empty + levels.back() != values) chunk.flags |= Chunk::kSuspect;
  return empty;
}

// This cannot tell an empty row from a null item, but decoding can, and refuses the second.
std::optional<int64_t> empty_rows_by_null_count(const parquet::ColumnChunkMetaData& meta,
                                                const std::string& writer, int64_t rows) {
  const auto statistics = meta.encoded_statistics();
  if (!statistics || !statistics->has_null_count || !counts_empty_rows(writer)) return std::nullopt;
  // A chunk that seems to hold no document would never be decoded.
  if (statistics->null_count < 0 || statistics->null_count >= rows) return std::nullopt;
  return statistics->null_count;
}

std::optional<Int128> statistic(const std::string& encoded, const Leaf& leaf) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(encoded.data());
  const bool is_unsigned = leaf.is_unsigned != 0;
  if (encoded.size() == 4) {
    return is_unsigned ? Int128{load_unaligned<uint32_t>(bytes)} : load_unaligned<int32_t>(bytes);
  }
  if (encoded.size() == 8) {
    return is_unsigned ? Int128{load_unaligned<uint64_t>(bytes)} : load_unaligned<int64_t>(bytes);
  }
  return std::nullopt;
}

}  // namespace

bool count_from_footer(const parquet::ColumnChunkMetaData& meta, const std::string& writer,
                       const Leaf& leaf, Chunk& chunk) {
  auto empty = empty_rows_by_histogram(meta, leaf, chunk);
  if (!empty) empty = empty_rows_by_null_count(meta, writer, chunk.rows);
  if (!empty || *empty > chunk.rows) return false;
  if (*empty > 0 && leaf.max_repetition > 1) return false;  // They may be lists inside rows.
  chunk.tokens = meta.num_values() - *empty;
  chunk.documents = static_cast<int32_t>(chunk.rows - *empty);
  return (chunk.tokens > 0) == (chunk.documents > 0);
}

int32_t flags_from_statistics(const parquet::ColumnChunkMetaData& meta, const Leaf& leaf,
                              Role role) {
  const bool narrow_type = leaf.bits == 1 || (leaf.bits <= 16 && leaf.is_unsigned != 0);
  const auto statistics = meta.encoded_statistics();
  const auto least = statistics ? statistic(statistics->min(), leaf) : std::nullopt;
  const auto most = statistics ? statistic(statistics->max(), leaf) : std::nullopt;
  if (!least || !most || leaf.is_float != 0) return narrow_type ? Chunk::kNarrow : 0;
  const int64_t floor = role == Role::kTokens ? 0 : std::numeric_limits<int32_t>::min();
  if (*least < floor || *most > kMaxTokenId) return role == Role::kTable ? 0 : Chunk::kSuspect;
  if (*least >= 0 && *most <= std::numeric_limits<uint16_t>::max()) return Chunk::kNarrow;
  return role == Role::kTable ? Chunk::kFitsInt32 : 0;
}

}  // namespace tokenlane
