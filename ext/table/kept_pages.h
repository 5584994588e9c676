// The pages of a small table, decompressed once and kept. Its parts are about as short as its
// pages, so each page would otherwise be read and decompressed several times in every epoch.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "format/page.h"
#include "table/row_map.h"

namespace tokenlane {

struct KeptPage {
  RowPlace place;
  Page page;
  Buffer bytes;
};

struct KeptChunk {
  std::optional<KeptPage> dictionary;
  std::vector<KeptPage> pages;  // At least one.
};

// Any thread may call, but must hold no pass of the scratch gate. Not for use after fork().
class KeptPages {
 public:
  // Reads the chunk if nobody has yet. Throws DataError or StorageError.
  const KeptChunk& get(Store& store, ChunkRef chunk, Workspace& workspace);
  // As get(), but leaves alone a chunk that another thread has begun.
  void prepare(Store& store, ChunkRef chunk, Workspace& workspace);

 private:
  struct Slot {
    std::atomic<bool> begun = false;
    Gate reader;
    KeptChunk chunk;  // Never changed once it has pages.
  };

  Slot& slot_of(const ChunkRef& chunk);

  std::shared_ptr<BufferPool> pool_ = std::make_shared<BufferPool>(0);
  std::mutex mutex_;
  std::map<const Chunk*, Slot> slots_;
};

}  // namespace tokenlane
