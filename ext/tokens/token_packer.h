// Pieces into rows of tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "prefetch/packer.h"
#include "tokens/blocks.h"
#include "tokens/transform.h"

namespace tokenlane {

// Where a piece of a batch came from. `tokens` counts within the document, an added EOS included.
struct PieceOrigin {
  int64_t sequence = 0;
  int32_t source = 0;
  int64_t file = 0;
  int64_t row = 0;
  Range tokens;
};

// The buffers hold int32, `rows` by `width`.
struct TokenBatch final : Batch {
  int64_t step = 0;
  int64_t rows = 0;
  int64_t width = 0;
  Buffer tokens;
  Buffer labels;  // Only with a transform.
  std::vector<Buffer> aligned;
  // Over the flattened rows. A row's edge is a boundary, and padding is a piece of its own.
  std::vector<int32_t> boundaries;
  // For each row.
  std::vector<int32_t> lengths;
  std::vector<int64_t> sequences;
  std::vector<int32_t> sources;

  std::vector<PieceOrigin> origins;  // Only when traced.
  int64_t truncated_documents = 0;
  int64_t truncated_tokens = 0;

  void count(Meter& meter) const override;
};

struct PackOptions {
  int32_t pad = 0;
  // For each column after the first: what it holds at padding and at an added EOS.
  std::vector<int32_t> fills;
  bool lookahead = false;
  bool truncate = false;  // If not, a row that Packing::kRows cannot fit is an error.
  bool trace = false;
  std::shared_ptr<const Transform> transform;
  uint64_t seed = 0;
};

class TokenPacker final : public Packer {
 public:
  // The sources are those of the order's rings. They share one store, packing and seq_len.
  TokenPacker(std::vector<std::shared_ptr<const Blocks>> sources, PackOptions options)
      : sources_(std::move(sources)), options_(std::move(options)) {}

  [[nodiscard]] int64_t portion_bytes(const Portion& portion) const override;
  [[nodiscard]] int64_t batch_bytes(int64_t rows, int64_t length) const override;
  [[nodiscard]] int64_t lookahead() const override { return options_.lookahead ? 1 : 0; }
  [[nodiscard]] Overheads overheads(int64_t rows, int64_t length) const override;
  [[nodiscard]] int requests_in_flight() const override;
  std::unique_ptr<Fetched> fetch(const Portion& portion, const Ring& ring,
                                 Workspace& workspace) const override;
  std::shared_ptr<Batch> pack(const BatchPlan& plan, Workspace& workspace) const override;

 private:
  [[nodiscard]] int64_t width(int64_t length) const;

  std::vector<std::shared_ptr<const Blocks>> sources_;
  PackOptions options_;
};

}  // namespace tokenlane
