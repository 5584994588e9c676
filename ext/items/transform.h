#pragma once

#include <cstdint>
#include <span>

namespace tokenlane {

inline constexpr int32_t kIgnoredLabel = -100;

// One packed row, without its padding.
struct Sequence {
  int64_t number = 0;
  uint64_t key = 0;  // Drawn from the seed and the number.
  std::span<int32_t> tokens;
  std::span<int32_t> labels;            // As many.
  std::span<const int32_t> boundaries;  // Of its pieces: 0 first, the number of tokens last.
};

// Changes each sequence once it is packed. Many prefetch threads call it at once, with no GIL.
class Transform {
 public:
  virtual ~Transform() = default;

  // An exception is raised in place of the batch.
  virtual void apply(const Sequence& sequence) const = 0;
};

}  // namespace tokenlane
