// items/ finishes what tokens/ has packed, in the same workers: it finds the intervals that
// attention keeps apart, decides the targets, and writes the arrays that a model takes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tokens/token_packer.h"

namespace tokenlane {

// One piece of `cu_seqlens`: a packed piece, a part of one, or a row's padding.
struct Interval {
  int32_t start = 0;  // In its row.
  int32_t size = 0;
  int32_t real = 0;          // So many of its tokens, which come first, are no padding.
  int32_t piece = -1;        // The packed piece that it lies in, unless it is padding.
  int32_t offset = 0;        // Within that piece.
  bool follows_gap = false;  // Whether its first token is no label for the one before.
};

enum class ElementType : uint8_t { kBool, kInt32, kInt64, kFloat32 };

struct ItemArray {
  std::shared_ptr<Buffer> memory;  // Null if the item lacks it.
  std::vector<size_t> shape;
  int64_t offset = 0;  // In bytes.
};

// Some of a batch's rows, as a model takes them.
struct Item {
  std::vector<ItemArray> arrays;  // One for each Field.
  int64_t real_rows = 0;          // The others are filler.
  int64_t max_seqlen = 0;
  int64_t targets = 0;
};

// Its `boundaries` and `origins` are still those of the packing.
struct FinishedBatch final : TokenBatch {
  explicit FinishedBatch(TokenBatch&& packed) : TokenBatch(std::move(packed)) {}

  std::vector<Interval> intervals;
  std::vector<int32_t> first_intervals;  // Of each row, then their count.
  Buffer labels;                         // Not shifted. Without it, each real token is a target.
  int64_t repeating_rows = 0;
  int64_t repeating_tokens = 0;
  // If it has any, they have taken the place of `tokens`, `aligned` and `labels`.
  std::vector<Item> items;

  [[nodiscard]] std::span<const Interval> intervals_in(int64_t row) const {
    return {intervals.data() + first_intervals[row], intervals.data() + first_intervals[row + 1]};
  }
  // A row of one of its buffers.
  [[nodiscard]] int32_t* row_of(const Buffer& buffer, int64_t row) const {
    return buffer.data<int32_t>() + (row * width * depth_of(buffer));
  }

  void count(Meter& meter) const override {
    TokenBatch::count(meter);
    meter.repeating_rows += repeating_rows;
    meter.repeating_tokens += repeating_tokens;
  }
};

}  // namespace tokenlane
