#include "order/edges.h"

#include <algorithm>
#include <span>

namespace tokenlane::order {

Edges::Edges(const std::shared_ptr<const BlockStarts>& starts, int64_t group_units)
    : Edges(std::ssize(*starts) - 1, group_units, {}, [starts](Range blocks) {
        std::vector<int64_t> sizes(blocks.size());
        const auto own = std::span(*starts).subspan(blocks.begin, blocks.size() + 1);
        std::ranges::transform(own.subspan(1), own, sizes.begin(), std::minus());
        return sizes;
      }) {
  Heading at;
  for (int64_t number = 0; number < blocks_; ++number) {
    if (number % kPageBlocks == 0) headings_.push_back(at);
    pass(at, (*starts)[number + 1] - at.unit);
  }
  headings_.push_back(at);
}

Edges::Edges(int64_t blocks, int64_t group_units, std::vector<Heading> headings, SizesOf sizes_of)
    : blocks_(blocks),
      group_units_(group_units),
      headings_(std::move(headings)),
      sizes_of_(std::move(sizes_of)),
      pages_(divide_up(blocks, kPageBlocks)) {}

Edges::~Edges() {
  for (const auto& it : pages_) const std::unique_ptr<const Page> freed(it.load());
}

int64_t Edges::block_at(int64_t unit, Range among) const {
  const int64_t number = std::clamp(page_by(&Heading::unit, unit), among.begin / kPageBlocks,
                                    (among.end - 1) / kPageBlocks);
  const Range own = among.within({number * kPageBlocks, (number + 1) * kPageBlocks});
  const auto ends =
      std::span(page(number).blocks).subspan((own.begin % kPageBlocks) + 1, own.size());
  return own.begin + (std::ranges::upper_bound(ends, unit) - ends.begin());
}

int64_t Edges::group_at(int64_t unit) const {
  const int64_t number = page_by(&Heading::unit, unit);
  const std::vector<int64_t>& starts = page(number).groups;
  return headings_[number].group + (std::ranges::upper_bound(starts, unit) - starts.begin()) - 1;
}

int64_t Edges::group_start(int64_t number) const {
  const int64_t own = page_by(&Heading::group, number);
  return page(own).groups[number - headings_[own].group];
}

int64_t Edges::page_by(int64_t Heading::* figure, int64_t value) const {
  const auto later = std::span(headings_).subspan(1, pages_.size() - 1);
  return std::ranges::upper_bound(later, value, {}, figure) - later.begin();
}

// It takes no lock, which a fork could leave held. Two threads may then both do the work.
const Edges::Page& Edges::work_out(int64_t number) const {
  Heading at = headings_[number];
  auto made = std::make_unique<Page>(Page{{at.unit}, {at.group_start}});
  for (const int64_t units :
       sizes_of_(blocks().within({number * kPageBlocks, (number + 1) * kPageBlocks}))) {
    if (pass(at, units)) made->groups.push_back(at.group_start);
    made->blocks.push_back(at.unit);
  }
  const Page* known = nullptr;
  return pages_[number].compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

// A block joins the group before it if that brings the group nearer to its size.
bool Edges::pass(Heading& at, int64_t units) const {
  const int64_t so_far = at.unit - at.group_start;
  const bool begins = so_far > 0 && units > 0 && so_far + (units / 2) >= group_units_;
  at = {at.unit + units, at.group + (begins ? 1 : 0), begins ? at.unit : at.group_start};
  return begins;
}

}  // namespace tokenlane::order
