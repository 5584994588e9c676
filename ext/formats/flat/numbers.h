// Going through arrays of any size in bounded memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "catalog/file_bytes.h"
#include "catalog/reader.h"

namespace tokenlane {

// Reads some entries of an array of T that starts at any byte of a file.
template <typename T>
class NumberReader {
 public:
  NumberReader(Store& store, const FileInfo& file, int64_t offset, Range entries,
               Workspace& workspace)
      : store_(store), file_(file), offset_(offset), unread_(entries), workspace_(workspace) {}

  // Throws DataError past the last of the entries.
  T next() {
    if (next_ == end_) [[unlikely]]
      refill();
    return *next_++;
  }

 private:
  void refill() {
    // Each request to a remote store is a wait. Locally, less stays in the CPU's cache.
    const int64_t bytes = small_in_tests(store_.is_remote(file_) ? 4 * kMiB : 256 * kKiB);
    const int64_t count = std::min(unread_.size(), bytes / int64_t{sizeof(T)});
    if (count <= 0 || !Range{0, file_.size}.covers({offset_, offset_}) ||
        !Range{0, file_.size}.holds(unread_.begin)) {
      throw damaged(file_, "its parts contradict each other");
    }
    buffer_ = {};
    buffer_ = workspace_.pool->take(count * int64_t{sizeof(T)});
    read_into(store_, file_, offset_ + (unread_.begin * int64_t{sizeof(T)}), buffer_.bytes(),
              workspace_);
    unread_.begin += count;
    next_ = buffer_.data<T>();
    end_ = next_ + count;
  }

  Store& store_;
  const FileInfo& file_;
  int64_t offset_;
  Range unread_;
  Workspace& workspace_;
  Buffer buffer_;
  const T* next_ = nullptr;
  const T* end_ = nullptr;
};

// Gives `on_lengths` the result of `length_of(row)` for each of the rows, a few thousand at a time.
void give_lengths(Range rows, const OnLengths& on_lengths, const auto& length_of) {
  constexpr int64_t kAtOnce = small_in_tests(4096);
  std::vector<int64_t> lengths;
  for (int64_t first = rows.begin; first < rows.end; first += kAtOnce) {
    lengths.resize(std::min(kAtOnce, rows.end - first));
    for (int64_t i = 0; i < std::ssize(lengths); ++i) lengths[i] = length_of(first + i);
    on_lengths(lengths);
  }
}

}  // namespace tokenlane
