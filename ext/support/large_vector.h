#pragma once

#include <cstddef>
#include <vector>

namespace tokenlane {

// Throws std::bad_alloc. Large sizes are mapped, since malloc would keep what each thread frees.
void* allocate_returnable(size_t bytes);
void free_returnable(void* memory, size_t bytes);

template <typename T>
struct ReturningAllocator {
  using value_type = T;

  ReturningAllocator() = default;
  template <typename Other>
  explicit ReturningAllocator(const ReturningAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(allocate_returnable(count * sizeof(T))); }
  void deallocate(T* memory, size_t count) { free_returnable(memory, count * sizeof(T)); }
  bool operator==(const ReturningAllocator&) const = default;
};

// For what has an entry for each of a block's documents, which may be millions. Its memory goes
// back to the system when it is freed, as the memory budget assumes.
template <typename T>
using LargeVector = std::vector<T, ReturningAllocator<T>>;

}  // namespace tokenlane
