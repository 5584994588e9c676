// The ways in which the whole-file targets use an index.
#pragma once

#include <array>

#include "kit/loading.h"

namespace tokenlane::kit {

inline constexpr Cut kBestFitCut{Packing::kBestFit, 70, 9, 16};

// A few bytes can rightly hold a billion tokens, which would only be slow.
inline bool is_small(const Index& index) {
  Int128 total = 0;
  for (const auto& file : index.files) {
    for (const Column& column : file->columns) {
      for (const Chunk& chunk : column.chunks) total += Int128{chunk.tokens} + chunk.rows;
    }
  }
  return total < 5000;
}

// Streams an epoch in each packing, shuffled, with little memory. A refusal is a right answer.
inline void stream_every_way(const std::shared_ptr<Store>& store, const Index& index) {
  for (const Cut& cut :
       {Cut{Packing::kConcat, 90, std::nullopt, 16}, Cut{Packing::kConcat, 90, 9, 16},
        Cut{Packing::kRows, 70, 9, 16}, kBestFitCut}) {
    try {
      Loading(store, index,
              {.cut = cut,
               .lanes = 2,
               .shuffle = true,
               .batch_size = 8,
               .options = {.trace = cut.eos.has_value()},
               .resources = {.memory_budget = cut.eos ? 6 * kKiB : kMiB}})
          .rest();
    } catch (const DataError&) {
      continue;
    } catch (const StorageError&) {
      continue;
    }
  }
}

}  // namespace tokenlane::kit
