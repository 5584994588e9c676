// A table's rows, in the order in which a run of tokens gives the documents of one of its columns.
// That column is the key. Through it, rows get all that documents have: selections, mixtures,
// exclusions and changes of course.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "table/table_batch.h"
#include "tokens/token_packer.h"

namespace tokenlane {

// Rows that the keys' batch lacks are filler, which comes last and has only padding.
class KeyedPacker final : public Packer {
 public:
  struct Source {
    std::shared_ptr<const Blocks> keys;
    std::shared_ptr<const Table> table;  // It has the same files as the keys.
  };

  // `keys` traces, and packs each document by itself, cut to one token. Where the sources' types
  // may differ, a shape must have a conversion. Throws as check_shapes().
  KeyedPacker(std::shared_ptr<const Packer> keys, std::vector<Source> sources,
              std::vector<Shape> shapes);

  [[nodiscard]] int64_t lot_bytes(int32_t source, int64_t block, int64_t units) const override;
  [[nodiscard]] int64_t batch_bytes(int64_t rows, int64_t length) const override;
  [[nodiscard]] Overheads overheads(int64_t rows, int64_t length) const override;
  [[nodiscard]] bool pads_damage() const override { return keys_->pads_damage(); }
  [[nodiscard]] int requests_in_flight() const override { return keys_->requests_in_flight(); }
  std::unique_ptr<Fetched> fetch(Portion& portion, Workspace& workspace) const override;
  std::shared_ptr<Batch> pack(const BatchPlan& plan, Workspace& workspace) const override;

 private:
  [[nodiscard]] ChunkRef chunk_of(int32_t source, int64_t block) const;

  std::shared_ptr<const Packer> keys_;
  std::vector<Source> sources_;
  std::vector<Shape> shapes_;
};

}  // namespace tokenlane
