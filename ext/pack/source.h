// An indexed dataset, cut into the blocks that the order deals out.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "index/page_map.h"
#include "order/ring.h"

namespace tokenlane {

enum class Packing : uint8_t { kConcat, kRows, kBestFit };

// The settings that decide a source's blocks and their units.
struct Cut {
  Packing packing = Packing::kConcat;
  int64_t block_tokens = 0;
  std::optional<int32_t> eos;  // To be added to each document.
  int64_t seq_len = 0;

  // What a block's range counts.
  [[nodiscard]] Axis axis() const;
  [[nodiscard]] int64_t tokens_in(const Chunk& chunk) const;
  [[nodiscard]] int64_t blocks_in(const Chunk& chunk) const;
  [[nodiscard]] Range block_range(const ChunkRef& chunk, int64_t number) const;
  // The key of IndexedFile::bins.
  [[nodiscard]] std::string bins_key() const;
};

struct Block {
  int64_t file = 0;  // Its number in the index.
  ChunkRef chunk;
  Range range;
};

// The best-fit bins of each of the file's blocks, from one pass over its levels.
std::vector<int64_t> count_bins(Store& store, const IndexedFile& file, const Cut& cut,
                                Workspace& workspace);

// Immutable, but for its page maps, which are safe to share.
class Source {
 public:
  // For best-fit packing the index must have the bins of `cut`.
  Source(std::shared_ptr<Store> store, Index index, Cut cut);

  [[nodiscard]] Store& store() const { return *store_; }
  [[nodiscard]] const Index& index() const { return index_; }
  [[nodiscard]] const Cut& cut() const { return cut_; }
  [[nodiscard]] const PageMaps& page_maps() const { return page_maps_; }
  [[nodiscard]] const std::shared_ptr<const BlockStarts>& starts() const { return starts_; }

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
  Index index_;
  Cut cut_;
  std::vector<Origin> origins_;  // Of each block, so sorted.
  std::shared_ptr<const BlockStarts> starts_;
  PageMaps page_maps_;
};

}  // namespace tokenlane
