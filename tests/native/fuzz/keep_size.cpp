// Files are full of offsets, so a mutation that moves bytes only finds the same refusal again.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "support/random.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  tokenlane::Random random{tokenlane::Key(seed)};
  if (size == 0 || random.below(10) == 0) return LLVMFuzzerMutate(data, size, max_size);
  const size_t first = random.below(static_cast<int64_t>(size));
  const size_t count = std::min<size_t>(size - first, 1 << random.below(5));
  if (random.below(3) == 0) {
    data[first] += random.below(9) - 4;  // A count that is nearly right.
  } else {
    LLVMFuzzerMutate(data + first, count, count);
  }
  return size;
}
