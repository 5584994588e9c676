// How one source's blocks are read, where that does not change the order.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tokens/blocks.h"

namespace tokenlane {

struct RowPlace {
  int32_t row_group = 0;
  int32_t row = 0;  // Within it.
};
RowPlace place_of(const IndexedFile& file, int64_t row);

// Tokens that batches leave out. Files go by their number in the index.
class Exclusions {
 public:
  void add_row_group(int64_t file, int32_t row_group) { chunks_[{file, row_group}].whole = true; }
  // `row` counts in the file.
  void add_row(const Index& index, int64_t file, int64_t row);

  [[nodiscard]] bool has_all_of(const Block& block) const;
  // Those of the block's row group, counted within it and in rising order.
  [[nodiscard]] std::span<const int32_t> rows_in(const Block& block) const;

 private:
  struct OfChunk {
    bool whole = false;
    std::vector<int32_t> rows;
  };
  std::map<std::pair<int64_t, int32_t>, OfChunk> chunks_;
};

// What the index's last column says of the documents inside rows that are packed already.
enum class Boundaries : uint8_t { kNone, kPositions, kLengths };

// Where one of a batch's aligned arrays comes from.
struct Aligned {
  static constexpr int32_t kOnes = -1;

  int32_t column = kOnes;  // Of the index.
  int32_t at_eos = 0;
};

struct Reading {
  std::shared_ptr<const Blocks> blocks;
  std::vector<Aligned> aligned;
  Boundaries boundaries = Boundaries::kNone;
  std::shared_ptr<const Exclusions> exclusions = std::make_shared<Exclusions>();
};

}  // namespace tokenlane
