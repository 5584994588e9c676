#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "support/byte_reader.h"

namespace tokenlane {

// NOLINTBEGIN(misc-no-recursion): descend() limits it.

// Just enough of Thrift's compact protocol to read numbers and to skip all else.
class ThriftReader {
 public:
  explicit ThriftReader(Bytes bytes) : bytes_(bytes) {}

  [[nodiscard]] size_t bytes_left() const { return bytes_.rest().size(); }

  // Calls `on_field(id)` for each field of the current struct. It must read or skip the value.
  template <typename OnField>
  void fields(const OnField& on_field) {
    if (type_ != kStruct) throw Malformed("its header has a field of the wrong type");
    descend();
    for (int64_t id = 0; next_field(id);) on_field(id);
    --depth_;
  }

  // Moves on from field `id` of the current struct, or returns false at its end.
  bool next_field(int64_t& id) {
    const uint8_t tag = bytes_.byte();
    if (tag == 0) return false;
    id = tag >> 4 != 0 ? id + (tag >> 4) : static_cast<int16_t>(zigzag());
    type_ = tag & 0xF;
    return true;
  }

  // Calls `on_item()` for each item of the current list. It must read or skip the value.
  template <typename OnItem>
  void items(const OnItem& on_item) {
    if (type_ != kList) throw Malformed("its header has a field of the wrong type");
    descend();
    const uint8_t tag = bytes_.byte();
    // In a list a boolean takes a byte, so every item uses up input.
    const auto item_type = std::max<uint8_t>(tag & 0xF, kByte);
    for (uint64_t left = tag >> 4 == 0xF ? bytes_.varint() : tag >> 4; left > 0; --left) {
      type_ = item_type;
      on_item();
    }
    --depth_;
  }

  int64_t int64() {
    if (type_ != kInt32 && type_ != kInt64) throw Malformed("its header lacks a number");
    return zigzag();
  }

  int32_t int32() {
    const int64_t value = int64();
    if (!std::in_range<int32_t>(value)) throw Malformed("its header has a number out of range");
    return static_cast<int32_t>(value);
  }

  [[nodiscard]] bool boolean() const { return type_ == kTrue; }

  void skip() {
    switch (type_) {
      case kTrue:
      case kFalse:
        return;
      case kByte:
        bytes_.take(1);
        return;
      case kInt16:
      case kInt32:
      case kInt64:
        bytes_.varint();
        return;
      case kDouble:
        bytes_.take(8);
        return;
      case kBinary:
        bytes_.take(bytes_.varint());
        return;
      case kList:
        items([&] { skip(); });
        return;
      case kStruct:
        fields([&](int64_t /*id*/) { skip(); });
        return;
      default:
        throw Malformed("its header is not Thrift");
    }
  }

 private:
  enum Type : uint8_t {
    kTrue = 1,
    kFalse = 2,
    kByte = 3,
    kInt16 = 4,
    kInt32 = 5,
    kInt64 = 6,
    kDouble = 7,
    kBinary = 8,
    kList = 9,
    kStruct = 12,
  };

  int64_t zigzag() {
    const uint64_t value = bytes_.varint();
    return static_cast<int64_t>((value >> 1) ^ -(value & 1));
  }

  void descend() {
    if (++depth_ > 16) throw Malformed("its header is nested too deeply");
  }

  ByteReader bytes_;
  uint8_t type_ = kStruct;
  int depth_ = 0;
};

// NOLINTEND(misc-no-recursion)

}  // namespace tokenlane
