#include "items/item.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "items/transform.h"
#include "simd/loops.h"
#include "support/range.h"

namespace tokenlane {
namespace {

constexpr int64_t kArrayAlignment = 64;

int64_t bytes_of(ElementType type) {
  if (type == ElementType::kBool) return 1;
  return type == ElementType::kInt64 ? 8 : 4;
}

bool is_for_each_token(Content content) { return content <= Content::kMaskIfPadded; }

// Where an array's next values go. It converts them to the array's type.
class Output {
 public:
  Output(uint8_t* memory, ElementType type) : next_(memory), type_(type) {}

  // Floats are copied bit for bit.
  void copy(std::span<const int32_t> values) {
    const int64_t count = std::ssize(values);
    if (type_ == ElementType::kBool) {
      std::ranges::copy(values, take<bool>(count));
    } else if (type_ == ElementType::kInt64) {
      best_loops().send_int64(values.data(), count, take<int64_t>(count));
    } else {
      best_loops().send_int32(values.data(), count, take<int32_t>(count));
    }
  }
  void fill(int64_t count, int64_t value) {
    if (type_ == ElementType::kBool) {
      std::fill_n(take<bool>(count), count, value != 0);
    } else if (type_ == ElementType::kInt64) {
      std::fill_n(take<int64_t>(count), count, value);
    } else {
      std::fill_n(take<int32_t>(count), count, static_cast<int32_t>(value));
    }
  }
  void add(int64_t value) { fill(1, value); }

 private:
  template <typename T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(std::exchange(next_, next_ + (count * sizeof(T))));
  }

  uint8_t* next_;
  ElementType type_;
};

// Writes all of an item's arrays a row at a time, while the row is in the CPU's cache.
class ItemWriter {
 public:
  ItemWriter(const FinishedBatch& batch, std::span<const int32_t> rows, const ItemLayout& layout)
      : batch_(batch),
        rows_(rows),
        layout_(layout),
        width_(static_cast<int32_t>(batch.width - layout.lookahead)) {
    for (const int32_t row : rows) {
      look_at(row);
      intervals_in_all_ += std::ssize(intervals_);
      most_in_a_row_ = std::max(most_in_a_row_, std::ssize(intervals_));
      item_.max_seqlen = std::max(item_.max_seqlen, longest());
      item_.real_rows += batch.sources[row] == Draw::kFiller ? 0 : 1;
      is_padded_ |= batch.lengths[row] < width_;
    }
    if (layout.fixed) item_.max_seqlen = width_;
  }

  Item write(BufferPool& pool, const std::shared_ptr<Buffer>& tokens) && {
    lay_out(pool, tokens);
    thread_local std::vector<int32_t> scratch;  // So that it stays in this core's cache.
    scratch.resize(batch_.width + 1 + width_);
    made_ = std::span(scratch).first(width_);
    own_labels_ = std::span(scratch).subspan(width_);
    for (const int32_t row : rows_) {
      look_at(row);
      if (has_labels_) find_labels();
      item_.targets += has_labels_ ? best_loops().count_other(labels_.data(), width_, kIgnoredLabel)
                                   : batch_.lengths[row];
      for (auto& [field, out] : outputs_) write_row(*field, out);
      for (const Interval& it : intervals_) real_before_ += it.real;
      tokens_before_ += width_;
      intervals_before_ += std::ssize(intervals_);
    }
    const int64_t ends = room_for(intervals_in_all_, std::ssize(rows_)) + 1 - intervals_in_all_;
    for (auto& [field, out] : outputs_) {
      if (field->content == Content::kEdges) out.fill(ends, tokens_before_);
      if (field->content == Content::kRealEdges) out.fill(ends, real_before_);
    }
    return std::move(item_);
  }

 private:
  void lay_out(BufferPool& pool, const std::shared_ptr<Buffer>& tokens) {
    const auto memory = std::make_shared<Buffer>();
    int64_t bytes = 0;
    for (const Field& field : layout_.fields) {
      ItemArray& array = item_.arrays.emplace_back(nullptr, shape_of(field));
      if (field.content == Content::kMaskIfPadded && !is_padded_) continue;
      if (tokens && field.content == Content::kTokens && field.type == ElementType::kInt32) {
        array.memory = tokens;
        continue;
      }
      array.memory = memory;
      array.offset = bytes;
      const auto count =
          std::reduce(array.shape.begin(), array.shape.end(), int64_t{1}, std::multiplies<>());
      bytes += divide_up(count * bytes_of(field.type), kArrayAlignment) * kArrayAlignment;
    }
    *memory = pool.take(bytes);
    for (size_t i = 0; i < layout_.fields.size(); ++i) {
      const Field& field = layout_.fields[i];
      if (item_.arrays[i].memory != memory) continue;
      outputs_.emplace_back(&field, Output(memory->data() + item_.arrays[i].offset, field.type));
      has_labels_ |= field.content == Content::kLabels || field.content == Content::kLabelsOrZero;
    }
  }

  [[nodiscard]] std::vector<size_t> shape_of(const Field& field) const {
    const size_t rows = rows_.size();
    switch (field.content) {
      case Content::kEdges:
      case Content::kRealEdges:
        return {static_cast<size_t>(room_for(intervals_in_all_, std::ssize(rows_)) + 1)};
      case Content::kRowEdges:
      case Content::kRealRowEdges:
        return {rows, static_cast<size_t>(room_for(most_in_a_row_, 1) + 1)};
      case Content::kOrigins:
        return {static_cast<size_t>(intervals_in_all_), 3};
      default:
        if (!is_for_each_token(field.content)) return {rows};
    }
    std::vector<size_t> shape{rows, static_cast<size_t>(width_)};
    if (layout_.flattens) shape = {1, rows * width_};
    if (field.depth > 0) shape.push_back(field.depth);
    return shape;
  }

  [[nodiscard]] int64_t room_for(int64_t intervals, int64_t rows) const {
    if (!layout_.fixed) return intervals;
    int64_t room = (rows * layout_.fixed->each_row) + layout_.fixed->spare;
    while (room < intervals) room *= 4;
    return std::min(room, rows * width_);
  }

  // Its intervals are then those of its inputs.
  void look_at(int32_t row) {
    row_ = row;
    intervals_.clear();
    for (Interval it : batch_.intervals_in(row)) {
      it.size = std::min(it.size, width_ - it.start);
      it.real = std::min(it.real, it.size);
      if (it.size > 0) intervals_.push_back(it);
    }
  }

  [[nodiscard]] int64_t longest() const {
    return std::ranges::max(intervals_, {}, &Interval::size).size;
  }

  [[nodiscard]] std::span<const int32_t> values_in(const Buffer& buffer) const {
    return {batch_.row_of(buffer, row_), static_cast<size_t>(batch_.width)};
  }

  void find_labels() {
    const std::optional<int32_t> column = layout_.labels_column;
    const Buffer& decided = batch_.labels.size() > 0 ? batch_.labels : batch_.tokens;
    const std::span<const int32_t> own = values_in(column ? batch_.aligned[*column] : decided);
    *std::ranges::copy(own, own_labels_.begin()).out = kIgnoredLabel;
    labels_ = own_labels_.subspan(layout_.shifts ? 1 : 0, width_);
    if (column) return;
    for (const Interval& it : batch_.intervals_in(row_)) {
      int32_t* const first = own_labels_.data() + it.start;
      std::fill(first + it.real, first + it.size, kIgnoredLabel);
      const FirstLabel rule = layout_.first_label;
      if (rule == FirstLabel::kDropped ||
          (rule == FirstLabel::kDroppedAfterGap && it.follows_gap) ||
          (rule == FirstLabel::kDroppedIfOwnId && *first == values_in(batch_.tokens)[it.start])) {
        *first = kIgnoredLabel;
      }
    }
  }

  void write_row(const Field& field, Output& out) {
    if (field.content <= Content::kNextInColumn) {
      out.copy(by_token(field));
    } else if (field.content < Content::kLengths) {
      write_intervals(field.content, out);
    } else {
      out.add(of_row(field.content));
    }
  }

  std::span<const int32_t> by_token(const Field& field) {
    switch (field.content) {
      case Content::kTokens:
        return values_in(batch_.tokens).first(width_);
      case Content::kLabels:
        return labels_;
      case Content::kLabelsOrZero:
        return from_labels([](int32_t it) { return it == kIgnoredLabel ? 0 : it; });
      case Content::kLossMask:
        return from_labels(
            [](int32_t it) { return it == kIgnoredLabel ? 0 : std::bit_cast<int32_t>(1.0F); });
      case Content::kPositions:
        for (const Interval& it : intervals_) {
          std::iota(&made_[it.start], &made_[it.start] + it.size, 0);
        }
        return made_;
      case Content::kIntervalNumbers:
        for (auto number = static_cast<int32_t>(intervals_before_);
             const Interval& it : intervals_) {
          std::fill_n(&made_[it.start], it.size, number++);
        }
        return made_;
      case Content::kColumn:
        return {batch_.row_of(batch_.aligned[field.column], row_),
                static_cast<size_t>(width_) * std::max(field.depth, 1)};
      default:
        made_.back() = 0;
        std::ranges::copy(values_in(batch_.aligned[field.column]).subspan(1), made_.begin());
        return made_;
    }
  }

  [[nodiscard]] int64_t of_row(Content content) const {
    if (content == Content::kLengths) return std::min(batch_.lengths[row_], width_);
    if (content == Content::kLongest) return longest();
    return content == Content::kSequences ? batch_.sequences[row_] : batch_.sources[row_];
  }

  void write_intervals(Content content, Output& out) {
    int64_t real = 0;
    for (const Interval& it : intervals_) {
      switch (content) {
        case Content::kEdges:
          out.add(tokens_before_ + it.start);
          break;
        case Content::kRealEdges:
          out.add(real_before_ + real);
          break;
        case Content::kRowEdges:
          out.add(it.start);
          break;
        case Content::kRealRowEdges:
          out.add(real);
          break;
        case Content::kOrigins:
          out.add(it.size);
          out.add(it.piece);
          out.add(it.offset);
          break;
        default:
          out.fill(it.real, 1);
          out.fill(it.size - it.real, 0);
      }
      real += it.real;
    }
    const int64_t ends = room_for(most_in_a_row_, 1) + 1 - std::ssize(intervals_);
    if (content == Content::kRowEdges) out.fill(ends, width_);
    if (content == Content::kRealRowEdges) out.fill(ends, real);
  }

  std::span<const int32_t> from_labels(const auto& convert) {
    std::ranges::transform(labels_, made_.begin(), convert);
    return made_;
  }

  const FinishedBatch& batch_;
  std::span<const int32_t> rows_;
  const ItemLayout& layout_;
  int32_t width_;  // The inputs in a row.
  Item item_;
  std::vector<std::pair<const Field*, Output>> outputs_;
  int64_t intervals_in_all_ = 0;
  int64_t most_in_a_row_ = 0;
  bool is_padded_ = false;
  bool has_labels_ = false;
  // Of the current row.
  int32_t row_ = 0;
  std::vector<Interval> intervals_;
  std::span<int32_t> own_labels_;    // Each at its own token, and then -100.
  std::span<int32_t> made_;          // Any other array, on its way out.
  std::span<const int32_t> labels_;  // Each at its input.
  // In the rows before it.
  int64_t tokens_before_ = 0;
  int64_t real_before_ = 0;
  int64_t intervals_before_ = 0;
};

}  // namespace

int64_t ItemLayout::bytes_for(int64_t tokens) const {
  int64_t bytes = 0;
  for (const Field& it : fields) {
    if (is_for_each_token(it.content)) bytes += bytes_of(it.type) * std::max(it.depth, 1);
  }
  return tokens * bytes;
}

Item write_item(const FinishedBatch& batch, std::span<const int32_t> rows, const ItemLayout& layout,
                BufferPool& pool, const std::shared_ptr<Buffer>& tokens) {
  return ItemWriter(batch, rows, layout).write(pool, tokens);
}

}  // namespace tokenlane
