// What the fuzz targets share. To each, a sanitizer's report, a broken promise, a hang and any
// exception that it does not catch are findings.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "catalog/leaf.h"
#include "support/byte_reader.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace tokenlane::kit {

inline void promise(bool kept, const char* what) {
  if (kept) return;
  std::fprintf(stderr, "broken promise: %s\n", what);
  std::abort();
}

// An input of the levels target starts with this. The two kinds of level follow.
struct LevelsInput {
  uint16_t values;
  uint16_t max_rows;
  uint16_t repetition_bytes;
  uint8_t item_definition;
  uint8_t optional_items;
};

// An input of the values target starts with this. The dictionary and the values follow.
struct ValuesInput {
  uint8_t physical_type;
  uint8_t is_unsigned;
  int16_t encoding;
  uint16_t count;
  uint16_t skip_front;
  uint16_t skip_back;
  uint16_t dictionary_size;
  uint16_t dictionary_bytes;
};

template <typename T>
T take(ByteReader& input) {
  return load_unaligned<T>(input.take(sizeof(T)).data());
}

}  // namespace tokenlane::kit
