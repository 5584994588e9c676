// Parquet's hybrid of run-length encoding and bit packing, which holds levels and dictionary
// indices.
#pragma once

#include <algorithm>
#include <cstdint>

#include "format/byte_reader.h"

namespace tokenlane {

// Either `value` repeated, or values packed in groups of eight.
struct Run {
  int64_t count = 0;
  uint32_t value = 0;
  const uint8_t* packed = nullptr;
};

// Value number `index` among those packed at `width` bits each. Reads up to 8 bytes past it.
inline uint32_t unpack_one(const uint8_t* packed, int width, int64_t index) {
  const int64_t bit = index * width;
  const uint64_t word = load_unaligned<uint64_t>(packed + (bit / 8)) >> (bit % 8);
  return static_cast<uint32_t>(word & ((uint64_t{1} << width) - 1));
}

// Reads the runs that hold the first `count` values. Throws Malformed.
class RunReader {
 public:
  RunReader(Bytes bytes, int width, int64_t count) : bytes_(bytes), width_(width), left_(count) {
    if (width > 32) throw Malformed(text("its values claim ", width, " bits each"));
  }

  // The next run, cut to the values still wanted; an empty one once there are none.
  Run next() {
    Run run;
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
