// Parquet's hybrid of run-length encoding and bit packing, which holds levels and dictionary
// indices.
#pragma once

#include <algorithm>
#include <cstdint>

#include "simd/loops.h"
#include "support/byte_reader.h"

namespace tokenlane {

// Either `value` repeated, or values packed in groups of eight.
struct RleRun {
  int64_t count = 0;
  uint32_t value = 0;
  const uint8_t* packed = nullptr;
};

// Reads the runs that hold the first `count` values. Throws Malformed.
class RleReader {
 public:
  RleReader(Bytes bytes, int width, int64_t count) : bytes_(bytes), width_(width), left_(count) {
    if (width > 32) throw Malformed(text("its values claim ", width, " bits each"));
  }

  // The next run, cut to the values still wanted; an empty one once there are none.
  RleRun next() {
    RleRun run;
    while (left_ > 0 && run.count == 0) {
      const uint64_t header = bytes_.varint();
      const auto length = static_cast<int64_t>(std::min<uint64_t>(header >> 1, left_));
      if ((header & 1) != 0) {
        // Some writers leave out the padding of the last group, so only what is used must be there.
        run.count = std::min(length * 8, left_);
        run.packed = bytes_.take(((run.count * width_) + 7) / 8).data();
      } else {
        const Bytes value = bytes_.take((width_ + 7) / 8);
        run = {.count = length};
        for (size_t i = 0; i < value.size(); ++i) run.value |= uint32_t{value[i]} << (8 * i);
      }
    }
    left_ -= run.count;
    return run;
  }

 private:
  ByteReader bytes_;
  int width_;
  int64_t left_;
};

}  // namespace tokenlane
