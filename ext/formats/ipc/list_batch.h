// One column of lists in one record batch: where its buffers lie, and reading ranges of them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "catalog/index.h"
#include "support/workspace.h"

namespace tokenlane {

// A column's notes hold one of these for each batch that has rows, byte for byte.
struct ListBatch {
  // Within the file's one row group.
  Range rows;
  Range tokens;
  // Bytes of the file.
  Range validity;  // Empty if no row is null.
  Range offsets;   // Empty for lists of a fixed size.
  Range values;
  // The item that the first token is, or -1 if null rows leave gaps between the tokens.
  int64_t first_item = 0;
  // The items in a list of a fixed size. With offsets, those in each inner list, if it has any.
  int32_t list_size = 0;
  int16_t offset_bytes = 0;  // 4 or 8, unless the lists have a fixed size.
  int16_t codec = 0;
};

// Reads a batch's buffers. Its methods throw DataError.
class BatchReader {
 public:
  // Is given the items of some rows, in order. A null row has none.
  using OnRows = std::function<void(std::span<const Range>)>;

  BatchReader(Store& store, const FileInfo& file, const ListBatch& batch, Workspace& workspace)
      : store_(store), file_(file), batch_(batch), workspace_(workspace) {}

  // `rows` counts within the batch.
  void scan_rows(Range rows, const OnRows& on_rows) const;
  // Fills `into` with the batch's tokens from number `first` on.
  void read_tokens(const Leaf& leaf, int64_t first, std::span<uint8_t> into) const;
  // A byte for each of those bits of a buffer.
  void read_bits(Range buffer, int64_t first, std::span<uint8_t> into) const;
  // A buffer's size once it is decompressed.
  [[nodiscard]] int64_t size_of(Range buffer) const;

 private:
  void read_bytes(Range buffer, int64_t first, std::span<uint8_t> into) const;
  void read_items(const Leaf& leaf, int64_t first, std::span<uint8_t> into) const;

  Store& store_;
  const FileInfo& file_;
  const ListBatch& batch_;
  Workspace& workspace_;
};

}  // namespace tokenlane
