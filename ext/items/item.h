// A finished batch's rows as the arrays that a model takes. Every format is a list of fields.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "items/finished_batch.h"

namespace tokenlane {

// The writer goes by this order.
enum class Content : uint8_t {
  // For each token.
  kTokens,
  kLabels,        // -100 where there is no target.
  kLabelsOrZero,  // 0 there.
  kLossMask,
  kPositions,
  kIntervalNumbers,
  kColumn,
  kNextInColumn,  // The next token's value, and 0 where a row has none.
  kMask,          // True at real tokens.
  kMaskIfPadded,  // The item lacks it unless one of its rows was not filled.
  // For each interval, and then the end: the tokens before it, or the real ones.
  kEdges,
  kRealEdges,
  // The same for each row, from 0. Its last value fills each row out.
  kRowEdges,
  kRealRowEdges,
  kOrigins,  // For each interval: its size, its packed piece and its offset in that.
  // For each row.
  kLengths,
  kLongest,
  kSequences,
  kSources,
};

struct Field {
  std::string key;
  Content content = Content::kTokens;
  ElementType type = ElementType::kInt32;
  int32_t column = 0;  // Among the batch's aligned ones, if the content is a column's.
  int32_t depth = 0;   // If that has a list for each token, its length.
};

// Edges are filled out to room for so many intervals. If they need more, it grows fourfold.
struct FixedRoom {
  int64_t each_row = 0;
  int64_t spare = 0;
};

// What becomes of the label of an interval's first token, which another document would predict.
enum class FirstLabel : uint8_t { kKept, kDroppedAfterGap, kDroppedIfOwnId, kDropped };

struct ItemLayout {
  std::vector<Field> fields;
  bool flattens = false;  // Whether what it has for each token is one row.
  int64_t lookahead = 0;  // The tokens at each row's end that are labels and no inputs.
  bool shifts = false;    // Whether an input's label is that of the token after it.
  FirstLabel first_label = FirstLabel::kKept;
  std::optional<int32_t> labels_column;  // One to take the labels from as they are stored.
  std::optional<FixedRoom> fixed;
  int64_t micro_batch_size = 0;  // With 0, a batch is one item.

  // At least, of an item with so many tokens.
  [[nodiscard]] int64_t bytes_for(int64_t tokens) const;
};

// If `tokens` is the batch's own buffer, a field that would be a copy of it shares it instead.
Item write_item(const FinishedBatch& batch, std::span<const int32_t> rows, const ItemLayout& layout,
                BufferPool& pool, const std::shared_ptr<Buffer>& tokens);

}  // namespace tokenlane
