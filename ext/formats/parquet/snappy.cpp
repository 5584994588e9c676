#include "formats/parquet/snappy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "support/buffer.h"

namespace tokenlane {
namespace {

// An element's kind is in the low two bits of its tag: a literal, or a copy whose offset follows in
// one, two or four bytes.
constexpr uint32_t kLiteral = 0;
constexpr uint32_t kFarCopy = 3;
constexpr int64_t kLongestShortLiteral = 60;

// The two may overlap.
template <size_t kBytes>
void move_fixed(const uint8_t* from, uint8_t* to) {
  std::array<uint8_t, kBytes> held;  // NOLINT(*-member-init)
  std::memcpy(held.data(), from, kBytes);
  std::memcpy(to, held.data(), kBytes);
}

struct Decompressor {
  const uint8_t* in;
  const uint8_t* const in_end;
  uint8_t* const out_begin;
  uint8_t* out;
  uint8_t* const out_end;

  [[nodiscard]] bool at_literal() const { return (*in & 3) == kLiteral; }

  template <bool kMayBeCut = false>
  bool literal() {
    int64_t count = (*in++ >> 2) + 1;
    if (count > kLongestShortLiteral) {
      const int64_t bytes = count - kLongestShortLiteral;
      count = int64_t{load_unaligned<uint32_t>(in) & (~0U >> (32 - (8 * bytes)))} + 1;
      in += bytes;
    }
    if (kMayBeCut) count = std::min({count, in_end - in, out_end - out});
    if (count > in_end - in || count > out_end - out) return false;
    std::memcpy(out, in, kBufferPadding);
    for (int64_t at = kBufferPadding; at < count; at += kBufferPadding) {
      std::memcpy(out + at, in + at, kBufferPadding);
    }
    in += count;
    out += count;
    return true;
  }

  bool copy() {
    const uint32_t tag = *in;
    const auto word = load_unaligned<uint32_t>(in + 1);
    // Chosen by masks, since no predictor can tell the two common kinds apart.
    const uint32_t near = 0U - (tag & 1);
    int64_t count = ((((tag >> 2) & 7) + 4) & near) | (((tag >> 2) + 1) & ~near);
    int64_t offset = ((((tag >> 5) << 8) | (word & 0xFF)) & near) | (word & 0xFFFF & ~near);
    in += 1 + (tag & 3);
    if ((tag & 3) == kFarCopy) [[unlikely]] {
      count = (tag >> 2) + 1;
      offset = word;
      ++in;
    }
    if (offset == 0 || offset > out - out_begin || count > out_end - out) return false;
    if (count <= 16 && count <= offset) {
      move_fixed<16>(out - offset, out);
    } else {
      // A pattern that repeats every `offset` bytes also repeats every twice as many.
      for (int64_t done = 0; done < count;) {
        move_fixed<16>(out + done - offset, out + done);
        done += std::min<int64_t>(offset, 16);
        if (offset < 16) offset *= 2;
      }
    }
    out += count;
    return true;
  }
};

}  // namespace

bool decompress_snappy(Bytes stored, std::span<uint8_t> out) {
  ByteReader reader(stored);
  if (reader.varint() != out.size()) return false;
  Decompressor at{reader.rest().data(), stored.data() + stored.size(), out.data(), out.data(),
                  out.data() + out.size()};
  // The kinds mostly take turns, so each gets a branch of its own.
  while (at.in < at.in_end) {
    if (at.at_literal() && !at.literal()) return false;
    if (at.in < at.in_end && !at.at_literal() && !at.copy()) return false;
  }
  return at.in == at.in_end && at.out == at.out_end;
}

int64_t decompress_snappy_start(Bytes start, std::span<uint8_t> out) {
  constexpr int64_t kLongestTag = 5;
  ByteReader reader(start);
  std::ignore = reader.varint();
  Decompressor at{reader.rest().data(), start.data() + start.size(), out.data(), out.data(),
                  out.data() + out.size()};
  while (at.in_end - at.in >= kLongestTag && at.out < at.out_end) {
    if (!(at.at_literal() ? at.literal<true>() : at.copy())) break;
  }
  return at.out - at.out_begin;
}

}  // namespace tokenlane
