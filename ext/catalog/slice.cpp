#include "catalog/slice.h"

#include <utility>

namespace tokenlane {

Values ValuesJoiner::join(BufferPool& pool) {
  std::vector<Counted> parts = std::exchange(parts_, {});
  if (parts.size() == 1) return std::move(parts[0].values);
  Values all{.narrow = true};
  int64_t total = 0;
  for (const auto& [values, count] : parts) {
    all.narrow = all.narrow && (values.narrow || count == 0);
    all.width = values.width;
    total += count;
  }
  all.buffer = pool.take(total * all.item_bytes());
  int64_t next = 0;
  for (const auto& [values, count] : parts) {
    if (all.narrow) {
      std::copy_n(values.buffer.data<uint16_t>(), count * all.width,
                  all.buffer.data<uint16_t>() + next);
    } else {
      values.copy(0, count, all.buffer.data<int32_t>() + next);
    }
    next += count * all.width;
  }
  return all;
}

}  // namespace tokenlane
