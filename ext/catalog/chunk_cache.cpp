#include "catalog/chunk_cache.h"

namespace tokenlane {

bool ChunkCache::knows(const ChunkRef& chunk) const {
  Contents& contents = contents_.get();
  const Lock lock(contents.mutex);
  return contents.slots.contains(&chunk.chunk());
}

std::shared_ptr<ChunkCache::Slot> ChunkCache::slot_of(const ChunkRef& chunk) const {
  Contents& contents = contents_.get();
  const Lock lock(contents.mutex);
  if (contents.bytes > limit_bytes_) {
    contents.slots.clear();
    contents.bytes = 0;
  }
  std::shared_ptr<Slot>& slot = contents.slots[&chunk.chunk()];
  if (!slot) slot = std::make_shared<Slot>();
  return slot;
}

void ChunkCache::charge(int64_t bytes) const {
  Contents& contents = contents_.get();
  const Lock lock(contents.mutex);
  contents.bytes += bytes + int64_t{sizeof(Slot)};
}

}  // namespace tokenlane
