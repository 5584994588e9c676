// How one source's blocks are read, where that does not change the order.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tokens/blocks.h"
#include "tokens/fill_in.h"

namespace tokenlane {

struct RowPlace {
  int32_t row_group = 0;
  int32_t row = 0;  // Within it.
};
RowPlace place_of(const IndexedFile& file, int64_t row);

// What is excluded of one of the row groups that blocks are cut from. Rows count within it.
struct ExcludedRows {
  std::map<int64_t, int64_t> row_groups;  // The stored ones: each one's first row, and its end.
  std::set<int64_t> rows;

  [[nodiscard]] bool has(int64_t row) const;
};

// Tokens that batches leave out. Files go by their number in the index.
class Exclusions {
 public:
  void add_file(int64_t file) { files_.insert(file); }
  // Both count in the file as it is stored.
  void add_row_group(const Blocks& blocks, int64_t file, int32_t row_group);
  void add_row(const Blocks& blocks, int64_t file, int64_t row);

  [[nodiscard]] bool has_all_of(const Block& block) const;
  // Null if nothing of the block's row group is excluded.
  [[nodiscard]] const ExcludedRows* in(const Block& block) const;

 private:
  std::set<int64_t> files_;
  std::map<std::pair<int64_t, int32_t>, ExcludedRows> chunks_;
};

// What the index's last column says of the documents inside rows that are packed already.
enum class Boundaries : uint8_t { kNone, kPositions, kLengths, kStarts };

// Where one of a batch's aligned arrays comes from.
struct Aligned {
  static constexpr int32_t kOnes = -1;

  int32_t column = kOnes;  // Of the index.
  int32_t at_eos = 0;      // At sentinels too, unless its column is that of the tokens.
};

struct Reading {
  std::shared_ptr<const Blocks> blocks;
  std::vector<Aligned> aligned;
  Boundaries boundaries = Boundaries::kNone;
  std::shared_ptr<const Exclusions> exclusions = std::make_shared<Exclusions>();
  // Null unless it keeps chunks: see kept_chunk.h. Its own, since what is kept depends on the cut.
  std::shared_ptr<const ChunkCache> kept = nullptr;
  std::optional<int32_t> sampled_eos = std::nullopt;  // To be checked: see eos_count.h.
  std::optional<Filling> filling = std::nullopt;      // The cut must keep room for it.
};

}  // namespace tokenlane
