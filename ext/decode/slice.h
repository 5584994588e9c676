// Reading a range of one column chunk. It takes three steps, so that waiting for bytes and decoding
// them can be the work of different threads.
#pragma once

#include <cstdint>
#include <vector>

#include "decode/cutter.h"
#include "index/level_scan.h"
#include "index/page_map.h"
#include "index/schema.h"
#include "support/workspace.h"

namespace tokenlane {

// Decoded values: 16 bits each where they all fit, else 32.
struct Values {
  Buffer buffer;
  bool narrow = false;

  [[nodiscard]] int64_t item_bytes() const { return narrow ? 2 : 4; }
  [[nodiscard]] const uint8_t* at(int64_t index) const {
    return buffer.data() + (index * item_bytes());
  }
  void copy(int64_t first, int64_t count, int32_t* out) const;
};

struct Slice {
  std::vector<Piece> pieces;  // In storage order.
  Values values;
  Place before;  // Only its `tokens` and `documents`: those of the chunk before the first value.
  int64_t largest_page_tokens = 0;
};

struct SliceRequest {
  ChunkRef chunk;
  Axis axis = Axis::kTokens;
  Range range;  // Not empty.
  Role role = Role::kTokens;
  bool need_rows = false;
};

// All steps throw DataError or StorageError. `store` must outlive the reader.
class SliceReader {
 public:
  // Finds the pages, which may mean building a page map: hold no pass of the scratch gate.
  SliceReader(Store& store, const PageMaps& maps, const SliceRequest& request,
              Workspace& workspace);

  // About what the next two steps need beside their result.
  [[nodiscard]] int64_t scratch_bytes() const;
  void fetch(Workspace& workspace);
  // Checks the pages against the index's counts, and every value that it keeps.
  Slice decode(Workspace& workspace);

 private:
  template <typename T>
  Slice decode_as(const Buffer& bytes, Workspace& workspace) const;
  // Where in the file the fetched bytes that are still to be decoded begin.
  [[nodiscard]] int64_t offset_of(Bytes rest) const;
  [[nodiscard]] RowPosition find_row(const Place& place, const PageRows& rows, int64_t item,
                                     const Workspace& workspace) const;

  Store& store_;
  SliceRequest request_;
  Extent extent_;
  Buffer bytes_;  // The dictionary, then the pages.
};

// All three steps at once.
Slice read_slice(Store& store, const PageMaps& maps, const SliceRequest& request,
                 Workspace& workspace);

}  // namespace tokenlane
