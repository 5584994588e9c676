#include "support/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>

#include "support/limits.h"
#include "support/range.h"

namespace tokenlane {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr int64_t kMaxIdleBytes = 256 * kMiB;

// Smaller buffers come from the heap. Larger ones are mapped, so that freeing one really lowers the
// process's memory. AddressSanitizer guards only the heap.
#if defined(__SANITIZE_ADDRESS__)
constexpr int64_t kSmallestMapped = std::numeric_limits<int64_t>::max();
#else
constexpr int64_t kSmallestMapped = 32 * kKiB;
#endif

uint8_t* map_memory(int64_t capacity) {
  void* memory = ::mmap(nullptr, capacity, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return static_cast<uint8_t*>(memory);
}

}  // namespace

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
    const std::scoped_lock lock(mutex_);
    // The newest is the likeliest to be in the CPU's caches.
    const auto found = std::find_if(idle_.rbegin(), idle_.rend(),
                                    [&](const Idle& idle) { return idle.capacity == capacity; });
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

void BufferPool::close() {
  if (generation_ != fork_generation()) return;
  const std::scoped_lock lock(mutex_);
  limit_bytes_ = 0;
  trim();
}

void BufferPool::give_back(Idle buffer) {
  if (generation_ != fork_generation()) {  // A thread of the parent may have held the lock.
    ::munmap(buffer.memory, buffer.capacity);
    return;
  }
  const std::scoped_lock lock(mutex_);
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
