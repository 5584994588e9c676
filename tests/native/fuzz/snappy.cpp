// The tuned Snappy decoder against the library's: on any bytes, and on those bytes compressed.
#include "formats/parquet/snappy.h"

#include <arrow/util/compression.h>

#include <algorithm>

#include "fuzz/target.h"
#include "kit/pages.h"

namespace tokenlane::kit {
namespace {

arrow::util::Codec& library() {
  static const auto codec = arrow::util::Codec::Create(arrow::Compression::SNAPPY).ValueOrDie();
  return *codec;
}

void compare(Bytes stored) try {
  ByteReader reader(stored);
  const auto size = static_cast<int64_t>(std::min<uint64_t>(reader.varint(), kMiB));
  const bool overlong = stored.size() - reader.rest().size() > 5;  // Only the library minds.
  if (size == kMiB || overlong) return;
  std::vector<uint8_t> expected(size + 1);
  const bool sound =
      library().Decompress(std::ssize(stored), stored.data(), size, expected.data()).ok();
  expected.pop_back();
  const Buffer input = padded(stored);
  const Buffer output = padded(std::vector<uint8_t>(size));
  promise(decompress_snappy(input.bytes(), output.bytes()) == sound, "the same verdict");
  promise(!sound || std::ranges::equal(output.bytes(), expected), "the same bytes");
  for (const size_t part : {1, 2}) {
    const Buffer start = padded(stored.first(stored.size() / part));
    const Buffer room = padded(std::vector<uint8_t>(size / (3 - part)));
    const Bytes given = room.bytes().first(decompress_snappy_start(start.bytes(), room.bytes()));
    promise(!sound || std::equal(given.begin(), given.end(), expected.begin()), "the same start");
  }
} catch (const Malformed&) {  // It does not start with a length.
}

void check(Bytes input) {
  compare(input);
  std::vector<uint8_t> stored(library().MaxCompressedLen(std::ssize(input), input.data()));
  stored.resize(
      *library().Compress(std::ssize(input), input.data(), std::ssize(stored), stored.data()));
  compare(stored);
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check({data, size});
  return 0;
}
