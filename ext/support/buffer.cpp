#include "support/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

#include "support/large_vector.h"
#include "support/limits.h"
#include "support/range.h"

namespace tokenlane {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr int64_t kMaxIdleBytes = 256 * kMiB;

// Smaller buffers come from the heap. Larger ones are mapped, so that freeing one really lowers the
// process's memory. AddressSanitizer guards only the heap.
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kSmallestMapped = std::numeric_limits<int64_t>::max();
#else
constexpr int64_t kSmallestMapped = 32 * kKiB;
#endif

constexpr int64_t kHugePage = 2 * kMiB;

uint8_t* map_pages(int64_t bytes, int flags) {
  void* memory =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return static_cast<uint8_t*>(memory);
}

// Pieces are read in a random order, so with small pages each would cost a walk of the page tables.
uint8_t* map_memory(int64_t capacity) {
  if (capacity < kHugePage) return map_pages(capacity, MAP_POPULATE);
  uint8_t* const roomy = map_pages(capacity + kHugePage, 0);
  const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(roomy) % kHugePage);
  uint8_t* const memory = roomy + skipped;
  if (skipped > 0) ::munmap(roomy, skipped);
  ::munmap(memory + capacity, kHugePage - skipped);
  ::madvise(memory, capacity, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

void* allocate_returnable(size_t bytes) {
  if (std::cmp_less(bytes / 4, kSmallestMapped)) return ::operator new(bytes);
  return map_pages(static_cast<int64_t>(bytes), 0);
}

void free_returnable(void* memory, size_t bytes) {
  if (std::cmp_less(bytes / 4, kSmallestMapped)) {
    ::operator delete(memory);
  } else {
    ::munmap(memory, bytes);
  }
}

void Buffer::GiveBack::operator()(uint8_t* memory) const {
  if (pool) {
    pool->give_back({memory, capacity});
  } else {
    ::operator delete(memory, kAlignment);
  }
}

int64_t BufferPool::capacity_for(int64_t size) {
  const int64_t padded = size + kBufferPadding;
  if (padded < kSmallestMapped) return padded;
  if (padded <= kHugePage && padded > kHugePage / 9 * 8) return kHugePage;
  // Eight sizes to each doubling: few enough to find one idle, and at most an eighth wasted.
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(padded)) / 8);
  return divide_up(padded, step) * step;
}

Buffer BufferPool::take(int64_t size) {
  const int64_t capacity = capacity_for(size);
  Buffer buffer;
  buffer.size_ = size;
  if (capacity < kSmallestMapped) {
    buffer.memory_ = {static_cast<uint8_t*>(::operator new(capacity, kAlignment)),
                      {nullptr, capacity}};
    return buffer;
  }
  uint8_t* memory = nullptr;
  {
    const Lock lock(mutex_);
    // The newest is the likeliest to be in the CPU's caches.
    const auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), capacity, &Idle::capacity);
    if (found != idle_.rend()) {
      memory = found->memory;
      idle_bytes_ -= capacity;
      idle_.erase(std::next(found).base());
    }
    taken_bytes_ += capacity;
    trim();
  }
  buffer.memory_ = {memory != nullptr ? memory : map_memory(capacity),
                    {shared_from_this(), capacity}};
  return buffer;
}

std::shared_ptr<void> BufferPool::make_room_for(int64_t bytes) {
  const auto count = [pool = shared_from_this()](int64_t change) {
    if (pool->generation_ != fork_generation()) return;
    const Lock lock(pool->mutex_);
    pool->taken_bytes_ += change;
    pool->trim();
  };
  count(bytes);
  return {nullptr, [count, bytes](void* /*nothing*/) { count(-bytes); }};
}

void BufferPool::close() {
  if (generation_ != fork_generation()) return;
  const Lock lock(mutex_);
  limit_bytes_ = 0;
  trim();
}

void BufferPool::give_back(Idle buffer) {
  if (generation_ != fork_generation()) {  // A thread of the parent may have held the lock.
    ::munmap(buffer.memory, buffer.capacity);
    return;
  }
  const Lock lock(mutex_);
  taken_bytes_ -= buffer.capacity;
  idle_bytes_ += buffer.capacity;
  idle_.push_back(buffer);
  trim();
}

void BufferPool::trim() {
  while (!idle_.empty() && idle_bytes_ > std::min(limit_bytes_ - taken_bytes_, kMaxIdleBytes)) {
    ::munmap(idle_.front().memory, idle_.front().capacity);
    idle_bytes_ -= idle_.front().capacity;
    idle_.pop_front();
  }
}

}  // namespace tokenlane
