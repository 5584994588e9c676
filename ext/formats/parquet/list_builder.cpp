#include "formats/parquet/list_builder.h"

#include <algorithm>

#include "formats/parquet/low_levels.h"

namespace tokenlane {
namespace {

template <typename T>
void spread(T* values, int64_t items, const std::vector<int32_t>& nulls) {
  int64_t end = items;
  for (int64_t before = std::ssize(nulls); before > 0; --before) {
    const int64_t null = nulls[before - 1];
    std::copy_backward(values + (null + 1 - before), values + (end - before), values + end);
    end = null;
  }
  for (const int32_t null : nulls) values[null] = 0;
}

}  // namespace

ListBuilder::ListBuilder(const Leaf& leaf, Range rows, const SeekPoint& from)
    : leaf_(leaf),
      rows_(rows),
      rows_begun_(from.rows),
      must_begin_row_(from.carried == 0),
      offsets_(leaf.max_repetition) {
  if (!offsets_.empty()) offsets_.front().reserve(rows.size() + 1);
}

ListBuilder::Values ListBuilder::add_page(const Page& page) {
  const Range slots = find_slots(page);
  gaps_.clear();
  int64_t gaps_before = 0;
  int64_t gaps = 0;
  for_each_low({page.definition, page.header.values, static_cast<uint32_t>(leaf_.max_definition)},
               [&](int64_t slot, int level) {
                 ++gaps;
                 if (slot < slots.begin) ++gaps_before;
                 if (slots.holds(slot)) gaps_.push_back({static_cast<int32_t>(slot), level});
                 return true;
               });
  add_slots(slots);
  return {page.header.values - gaps,
          {slots.begin - gaps_before, slots.end - gaps_before - std::ssize(gaps_)}};
}

// The page's slots that belong to the range. Also notes where lists start among them.
Range ListBuilder::find_slots(const Page& page) {
  const int64_t count = page.header.values;
  const int64_t first_row = rows_begun_;
  if (leaf_.max_repetition == 0) {
    rows_begun_ += count;
    return {std::clamp<int64_t>(rows_.begin - first_row, 0, count),
            std::clamp<int64_t>(rows_.end - first_row, 0, count)};
  }
  starts_.clear();
  Range slots{first_row > rows_.begin ? 0 : count, count};
  bool begins_row = false;
  for_each_low({page.repetition, count, static_cast<uint32_t>(leaf_.max_repetition)},
               [&](int64_t slot, int level) {
                 if (level == 0) {
                   begins_row = begins_row || slot == 0;
                   if (rows_begun_ == rows_.begin) slots.begin = slot;
                   if (rows_begun_++ == rows_.end) slots.end = slot;
                 }
                 if (slots.holds(slot)) starts_.push_back({static_cast<int32_t>(slot), level});
                 return slot < slots.end;
               });
  if (std::exchange(must_begin_row_, false) && !begins_row) {
    throw Malformed("it continues a row that never began");
  }
  return slots;
}

void ListBuilder::add_slots(Range slots) {
  int64_t first_item = items_ - slots.begin;  // That of slot 0, if none before were empty.
  auto gap = gaps_.begin();
  const auto add_nulls_before = [&](int64_t slot) {
    for (; gap != gaps_.end() && gap->slot < slot; ++gap) {
      if (gap->level < leaf_.item_definition) {
        throw Malformed("its levels put an empty list inside a list");
      }
      nulls_.push_back(static_cast<int32_t>(first_item + gap->slot));
    }
  };
  const bool nested = offsets_.size() == 2;
  for (const Low& start : starts_) {
    add_nulls_before(start.slot);
    const int level =
        gap != gaps_.end() && gap->slot == start.slot ? gap->level : leaf_.max_definition;
    if (nested && start.level == 0) offsets_[0].push_back(static_cast<int32_t>(offsets_[1].size()));
    if (!nested || level >= leaf_.outer_definition) {
      offsets_.back().push_back(static_cast<int32_t>(first_item + start.slot));
    }
    if (level < leaf_.item_definition) {
      --first_item;
      ++gap;
    }
  }
  add_nulls_before(slots.end);
  items_ = first_item + slots.end;
}

void ListBuilder::finish(Cells& cells, BufferPool& pool) && {
  if (offsets_.size() == 2) offsets_[0].push_back(static_cast<int32_t>(offsets_[1].size()));
  if (!offsets_.empty()) offsets_.back().push_back(static_cast<int32_t>(items_));
  cells.offsets = std::move(offsets_);
  if (nulls_.empty()) return;
  with_held_type(cells.held_bytes,
                 [&]<typename Held>(Held) { spread(cells.values.data<Held>(), items_, nulls_); });
  cells.valid = pool.take(items_);
  std::ranges::fill(cells.valid.bytes(), 1);
  for (const int32_t null : nulls_) cells.valid.data()[null] = 0;
}

}  // namespace tokenlane
