// Dictionary indices and plain values, by every SIMD target and by Arrow.
#include "fuzz/target.h"
#include "kit/pages.h"

namespace tokenlane::kit {
namespace {

template <typename T>
void compare(const EncodedValues& page, Range wanted) {
  const auto scalar = by_loops<T>(page, wanted, scalar_loops());
  for (const Loops& loops : std::span(usable_loops()).first(usable_loops().size() - 1)) {
    promise(by_loops<T>(page, wanted, loops) == scalar, "SIMD equals scalar");
  }
  // Only the loops skip what comes before the range, so they may accept what Arrow does not.
  const auto expected = by_arrow<T>(page, wanted);
  promise(!expected || !scalar || expected == scalar, "the values are Arrow's");
}

void check(ByteReader input) try {
  const auto given = take<ValuesInput>(input);
  EncodedValues page{.leaf = {.physical_type = given.physical_type % 3,
                              .is_unsigned = static_cast<uint8_t>(given.is_unsigned & 1)},
                     .encoding = given.encoding,
                     .count = given.count % 4096,
                     .dictionary_size = given.dictionary_size};
  page.dictionary = padded(input.take(given.dictionary_bytes));
  page.bytes = padded(input.rest());
  const Range wanted{given.skip_front, page.count - given.skip_back};
  if (wanted.empty()) return;
  compare<uint16_t>(page, wanted);
  compare<int32_t>(page, wanted);
} catch (const EndOfBytes&) {
  return;
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check(tokenlane::ByteReader({data, size}));
  return 0;
}
