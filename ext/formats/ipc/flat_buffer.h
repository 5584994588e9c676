#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "support/byte_reader.h"

namespace tokenlane {

// Just enough of FlatBuffers to read a table's fields by their numbers. Throws Malformed.
class FlatTable {
 public:
  static FlatTable root_of(Bytes bytes) { return {bytes, FlatTable(bytes, 0).load<uint32_t>(0)}; }

  // 0 if the field is left out.
  template <typename T>
  [[nodiscard]] T number(int field) const {
    const std::optional<int64_t> at = find(field);
    return at ? load<T>(*at) : T{};
  }

  [[nodiscard]] std::optional<FlatTable> table(int field) const {
    const std::optional<int64_t> at = find(field);
    return at ? std::optional(FlatTable(bytes_, *at + load<uint32_t>(*at))) : std::nullopt;
  }

  // A vector of numbers or of structs.
  template <typename T>
  [[nodiscard]] std::vector<T> vector(int field) const {
    std::vector<T> items;
    if (const std::optional<FlatTable> target = table(field)) {
      const int64_t count = load<uint32_t>(target->start_);
      for (int64_t i = 0; i < count; ++i)
        items.push_back(load<T>(target->start_ + 4 + (i * int64_t{sizeof(T)})));
    }
    return items;
  }

 private:
  FlatTable(Bytes bytes, int64_t start) : bytes_(bytes), start_(start) {}

  template <typename T>
  [[nodiscard]] T load(int64_t at) const {
    if (at < 0 || at > std::ssize(bytes_) - int64_t{sizeof(T)}) throw EndOfBytes();
    return load_unaligned<T>(bytes_.data() + at);
  }

  // A table starts with the way to its list of fields: that list's size, the table's, then offsets.
  [[nodiscard]] std::optional<int64_t> find(int field) const {
    const int64_t fields = start_ - load<int32_t>(start_);
    const int64_t entry = 4 + (2 * int64_t{field});
    const int64_t offset = entry < load<uint16_t>(fields) ? load<uint16_t>(fields + entry) : 0;
    return offset == 0 ? std::nullopt : std::optional(start_ + offset);
  }

  Bytes bytes_;
  int64_t start_;
};

}  // namespace tokenlane
