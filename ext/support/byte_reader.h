#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

#include "support/errors.h"

namespace tokenlane {

static_assert(std::endian::native == std::endian::little, "Stored values are read in place");

using Bytes = std::span<const uint8_t>;

template <typename T>
T load_unaligned(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

// The bytes ran out. Where more can be fetched, that is no fault yet.
struct EndOfBytes : Malformed {
  EndOfBytes() : Malformed("a length points past the end of the bytes that it describes") {}
};

// Reads untrusted bytes from front to back, and never past their end.
class ByteReader {
 public:
  explicit ByteReader(Bytes bytes) : rest_(bytes) {}

  [[nodiscard]] Bytes rest() const { return rest_; }

  Bytes take(uint64_t count) {
    if (count > rest_.size()) throw EndOfBytes();
    const Bytes taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  uint8_t byte() { return take(1)[0]; }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      value |= uint64_t{next & 0x7FU} << shift;
      if (next < 0x80) return value;
    }
    throw Malformed("a number is longer than 64 bits");
  }

 private:
  Bytes rest_;
};

}  // namespace tokenlane
