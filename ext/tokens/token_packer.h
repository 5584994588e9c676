// Pieces into rows of tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "prefetch/packer.h"
#include "tokens/token_portion.h"

namespace tokenlane {

// Where a piece of a batch came from. Padding has none of them. Without PackOptions::trace, a piece
// has only its file if it would cost a pass to know more.
struct PieceOrigin {
  int64_t file = -1;
  int64_t row = -1;
  int64_t start = -1;
};

// Tokens of one row group that the order gave a batch, and that it does not have.
struct LostTokens {
  int32_t source = 0;
  int64_t file = 0;
  int32_t row_group = 0;
  int64_t tokens = 0;  // An estimate, if whole rows or bins were not read.
  std::string damage;  // Empty if they were excluded.
};

// The buffers hold int32, `rows` by `width`. An aligned one may have several for each token.
struct TokenBatch : Batch {
  int64_t step = 0;
  int64_t rows = 0;
  int64_t width = 0;
  Buffer tokens;
  std::vector<Buffer> aligned;
  // Over the flattened rows. A row's edge is a boundary, and padding is a piece of its own.
  std::vector<int32_t> boundaries;
  std::vector<PieceOrigin> origins;  // One for each piece.
  std::vector<int64_t> after_gaps;   // The pieces whose first token is no label for the one before.
  std::vector<int64_t> infilled;     // The pieces that have the sentinels of fill-in-the-middle.
  // For each row.
  std::vector<int32_t> lengths;
  std::vector<int64_t> sequences;
  std::vector<int32_t> sources;

  std::shared_ptr<RowsAhead> rows_ahead;  // The packer's.
  std::vector<LostTokens> losses;
  int64_t split_documents = 0;
  int64_t truncated_documents = 0;
  int64_t truncated_tokens = 0;

  // How many values one of its buffers has for each token.
  [[nodiscard]] int64_t depth_of(const Buffer& buffer) const {
    return buffer.size() / (rows * width * int64_t{sizeof(int32_t)});
  }
  void count(Meter& meter) const override;
};

struct PackOptions {
  int32_t pad = 0;
  std::vector<int32_t> fills;   // What each aligned array holds at padding.
  std::vector<int32_t> depths;  // How many values it has for each token.
  bool lookahead = false;
  bool pad_damage = false;
  bool trace = false;
  uint64_t seed = 0;
  bool lists_rows_ahead = false;  // It needs `trace`.
};

class TokenPacker final : public Packer {
 public:
  // The sources are in the order's order. They share one store, packing and seq_len.
  TokenPacker(std::vector<Reading> sources, PackOptions options)
      : sources_(std::move(sources)), options_(std::move(options)) {}

  [[nodiscard]] int64_t lot_bytes(int32_t source, int64_t block, int64_t units) const override;
  [[nodiscard]] int64_t batch_bytes(int64_t rows, int64_t length) const override;
  [[nodiscard]] int64_t lookahead() const override { return options_.lookahead ? 1 : 0; }
  [[nodiscard]] int64_t lookahead_of(int32_t source) const override {
    // Which token comes first in the next row is drawn for that row's own sequence.
    return sources_[source].filling ? 0 : lookahead();
  }
  [[nodiscard]] bool pads_damage() const override { return options_.pad_damage; }
  [[nodiscard]] Overheads overheads(int64_t rows, int64_t length) const override;
  [[nodiscard]] int requests_in_flight() const override;
  std::unique_ptr<Fetched> fetch(Portion& portion, Workspace& workspace) const override;
  std::shared_ptr<Batch> pack(const BatchPlan& plan, Workspace& workspace) const override;

  // The tokens in a row of so many units.
  [[nodiscard]] int64_t width(int64_t length) const;
  [[nodiscard]] const PackOptions& options() const { return options_; }

 private:
  std::vector<Reading> sources_;
  PackOptions options_;
  std::shared_ptr<RowsAhead> rows_ahead_ =
      options_.lists_rows_ahead ? std::make_shared<RowsAhead>() : nullptr;
};

}  // namespace tokenlane
