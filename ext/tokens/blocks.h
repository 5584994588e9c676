// tokens/ cuts a source into the blocks that the order deals out, and packs their pieces into
// sequences. It is a Packer for prefetch/.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "catalog/reader.h"
#include "prefetch/packer.h"
#include "tokens/best_fit.h"

namespace tokenlane {

enum class Packing : uint8_t { kConcat, kRows, kBestFit };

// The settings that decide a source's blocks and their units.
struct Cut {
  Packing packing = Packing::kConcat;
  int64_t block_tokens = 0;
  std::optional<int32_t> eos;  // To be added to each document.
  int64_t seq_len = 0;
  bool truncate = false;       // Whether a document that is longer than a sequence loses its end.
  int64_t piece_multiple = 1;  // Bins keep room to pad each piece to this. It divides `seq_len`.
  bool joins = false;          // Whether row groups that fit in one block together count as one.
  // Whether a row group has the nearest number of blocks, and not the fewest that would hold it.
  bool rounds = false;
  int64_t max_documents = 0;  // The most pieces in a sequence, or 0 for any number.
  int64_t sentinels = 0;      // The room that each piece keeps for fill-in-the-middle.
  // Whether its bins stand in for rows of Packing::kConcat, which have no such room. They then take
  // the documents in order, and count `seq_len` units each, as the other sources' rows do.
  bool bins_as_concat = false;

  // The file with the row groups that blocks are cut from.
  [[nodiscard]] std::shared_ptr<const IndexedFile> joined(
      const std::shared_ptr<const IndexedFile>& file) const;
  // What a block's range counts.
  [[nodiscard]] Axis axis() const;
  [[nodiscard]] int64_t tokens_in(const Chunk& chunk) const;
  [[nodiscard]] int64_t blocks_in(const Chunk& chunk) const;
  [[nodiscard]] Range block_range(const ChunkRef& chunk, int64_t number) const;
  [[nodiscard]] BinRules bin_rules() const {
    return {seq_len, truncate, sentinels, piece_multiple, max_documents, bins_as_concat};
  }
  [[nodiscard]] int64_t units_a_bin() const { return bins_as_concat ? seq_len : 1; }
  // The most tokens of one document in a row or a bin.
  [[nodiscard]] int64_t longest_piece() const { return seq_len - sentinels; }
  // The key of IndexedFile::bins.
  [[nodiscard]] std::string bins_key() const;
};

struct Block {
  int64_t file = 0;  // Its number in the index.
  ChunkRef chunk;
  Range range;
};

// One source's blocks. Immutable, but for its cache, which is safe to share.
class Blocks {
 public:
  // The index must be one that prepare_index() gave for `cut`.
  Blocks(std::shared_ptr<Store> store, Index index, Cut cut);

  [[nodiscard]] Store& store() const { return *store_; }
  // With the row groups as the cut joins them, and as they are stored.
  [[nodiscard]] const Index& index() const { return index_; }
  [[nodiscard]] const Index& stored() const { return stored_; }
  [[nodiscard]] const Cut& cut() const { return cut_; }
  [[nodiscard]] const ChunkCache& cache() const { return cache_; }
  [[nodiscard]] const std::shared_ptr<const BlockStarts>& starts() const { return starts_; }

  // An estimate, where a file's documents are not counted.
  [[nodiscard]] int64_t documents() const { return documents_; }

  [[nodiscard]] Block block(int64_t number) const;
  [[nodiscard]] int64_t units_in(int64_t block) const {
    return (*starts_)[block + 1] - (*starts_)[block];
  }
  // The numbers of a row group's blocks.
  [[nodiscard]] Range blocks_of(int64_t file, int32_t row_group) const;

 private:
  struct Origin {
    uint32_t file;
    int32_t row_group;
    auto operator<=>(const Origin&) const = default;
  };

  std::shared_ptr<Store> store_;
  Index stored_;
  Index index_;
  Cut cut_;
  std::vector<Origin> origins_;  // Each block's row group. They are in rising order.
  std::shared_ptr<const BlockStarts> starts_;
  int64_t documents_ = 0;
  ChunkCache cache_;
};

}  // namespace tokenlane
