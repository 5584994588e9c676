// Memory that is used again and again, since fresh pages cost as much as decoding into them.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>

#include "support/mutex.h"
#include "support/process.h"

namespace tokenlane {

// Every buffer may be read this far past its end, so SIMD loads need no special last step.
inline constexpr int64_t kBufferPadding = 64;

class BufferPool;

// Uninitialised bytes, aligned to 64, that go back to their pool with the last owner.
class Buffer {
 public:
  Buffer() = default;

  template <typename T = uint8_t>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(memory_.get());
  }
  [[nodiscard]] std::span<uint8_t> bytes() const { return {data(), static_cast<size_t>(size_)}; }
  [[nodiscard]] int64_t size() const { return size_; }
  // The memory that it really takes.
  [[nodiscard]] int64_t capacity() const { return memory_ ? memory_.get_deleter().capacity : 0; }

 private:
  friend class BufferPool;
  struct GiveBack {
    std::shared_ptr<BufferPool> pool;
    int64_t capacity;
    void operator()(uint8_t* memory) const;
  };

  std::unique_ptr<uint8_t, GiveBack> memory_;
  int64_t size_ = 0;
};

// Any thread may take buffers and drop them. Own it through a shared_ptr.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // Idle buffers are kept only while they and the taken ones together fit in `limit_bytes`.
  explicit BufferPool(int64_t limit_bytes) : limit_bytes_(limit_bytes) {}
  ~BufferPool() { close(); }

  [[nodiscard]] Buffer take(int64_t size);

  // Memory from elsewhere in the same budget counts as taken, for as long as the result lives.
  [[nodiscard]] std::shared_ptr<void> make_room_for(int64_t bytes);

  // Frees what is idle, and from now on whatever comes back.
  void close();

  // The most memory that a buffer of `size` takes.
  static int64_t capacity_for(int64_t size);

 private:
  friend class Buffer;
  struct Idle {
    uint8_t* memory;
    int64_t capacity;
  };

  void give_back(Idle buffer);
  void trim() REQUIRES(mutex_);

  const uint64_t generation_ = fork_generation();
  Mutex mutex_;
  std::deque<Idle> idle_ GUARDED_BY(mutex_);  // Oldest first.
  int64_t limit_bytes_ GUARDED_BY(mutex_);
  int64_t idle_bytes_ GUARDED_BY(mutex_) = 0;
  int64_t taken_bytes_ GUARDED_BY(mutex_) = 0;
};

}  // namespace tokenlane
