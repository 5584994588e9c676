#include "catalog/selection/run_store.h"

#include <unistd.h>

#include <algorithm>

#include "support/byte_reader.h"

namespace tokenlane {

RunStore::RunStore(FileInfo file, int64_t offset, std::vector<uint8_t> held)
    : file_(std::move(file)), offset_(offset), held_(std::move(held)) {
  if (held_.empty() && file_.path.starts_with('/')) {
    open_.reset(std::fopen(file_.path.c_str(), "rbe"));
  }
  // Hundreds of selections must not take the descriptors that reading the data needs.
  if (open_ && ::fileno(open_.get()) > ::sysconf(_SC_OPEN_MAX) / 4) open_.reset();
}

std::vector<uint8_t> RunStore::read(Store& store, Range range, const std::stop_token& stop) const {
  std::vector<uint8_t> bytes(range.size());
  if (!held_.empty()) {
    ByteReader reader(held_);
    reader.take(range.begin);
    std::ranges::copy(reader.take(bytes.size()), bytes.begin());
    return bytes;
  }
  const int64_t begin = offset_ + range.begin;
  if (open_ && ::pread(::fileno(open_.get()), bytes.data(), bytes.size(), begin) == range.size()) {
    return bytes;
  }
  try {
    store.read(file_, begin, bytes, stop);
  } catch (const StorageError&) {
    // Another rank may have written the same selection again.
    const std::optional<Entry> now = store.find(file_.path, stop);
    if (!now || now->info.size < begin + range.size()) throw Malformed("it is gone");
    store.read(now->info, begin, bytes, stop);
  }
  return bytes;
}

}  // namespace tokenlane
