// Where the blocks of a tape begin, and the groups that they are joined into.
//
// They are worked out a page at a time, when first needed. After many changes of course a source
// has many tapes, of which a rank needs only its own region.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "prefetch/packer.h"
#include "support/small_scale.h"

namespace tokenlane::order {

class Edges {
 public:
  static constexpr int64_t kPageBlocks = small_in_tests(1 << 16);

  // How things stand where a page begins.
  struct Heading {
    int64_t unit = 0;
    int64_t group = 0;  // The last that has begun.
    int64_t group_start = 0;
  };
  // The units in each of those blocks, which are a page's. It must be safe on any thread.
  using SizesOf = std::function<std::vector<int64_t>(Range blocks)>;

  // Blocks are joined into groups of about `group_units`.
  Edges(const std::shared_ptr<const BlockStarts>& starts, int64_t group_units);
  // With the `headings()` of one that had the same blocks and groups.
  Edges(int64_t blocks, int64_t group_units, std::vector<Heading> headings, SizesOf sizes_of);
  Edges(const Edges&) = delete;
  Edges& operator=(const Edges&) = delete;
  virtual ~Edges();

  // Of each page, and then of the end.
  [[nodiscard]] const std::vector<Heading>& headings() const { return headings_; }
  [[nodiscard]] int64_t size() const { return headings_.back().unit; }
  [[nodiscard]] int64_t group_units() const { return group_units_; }

  [[nodiscard]] Range blocks() const { return {0, blocks_}; }
  [[nodiscard]] Range block(int64_t number) const {
    const int64_t* starts = &page(number / kPageBlocks).blocks[number % kPageBlocks];
    return {starts[0], starts[1]};
  }
  // It looks `among` those blocks.
  [[nodiscard]] int64_t block_at(int64_t unit, Range among) const;

  [[nodiscard]] int64_t groups() const { return headings_.back().group + 1; }
  [[nodiscard]] Range group(int64_t number) const {
    return {group_start(number), number + 1 < groups() ? group_start(number + 1) : size()};
  }
  [[nodiscard]] int64_t group_at(int64_t unit) const;

 private:
  struct Page {
    std::vector<int64_t> blocks;  // And the end of the last.
    std::vector<int64_t> groups;  // From its heading's on.
  };

  [[nodiscard]] const Page& page(int64_t number) const {
    const Page* known = pages_[number].load(std::memory_order_acquire);
    return known != nullptr ? *known : work_out(number);
  }
  [[nodiscard]] const Page& work_out(int64_t number) const;
  // The last page at whose start that figure is no greater than `value`.
  [[nodiscard]] int64_t page_by(int64_t Heading::* figure, int64_t value) const;
  [[nodiscard]] int64_t group_start(int64_t number) const;
  // Moves past a block. True if that began a group.
  bool pass(Heading& at, int64_t units) const;

  int64_t blocks_;
  int64_t group_units_;
  std::vector<Heading> headings_;
  SizesOf sizes_of_;
  mutable std::vector<std::atomic<const Page*>> pages_;
};

}  // namespace tokenlane::order
