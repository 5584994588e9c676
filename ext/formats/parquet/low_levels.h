// Levels under the highest are the rare ones: they begin a list, or stand for no value. Finding
// only those makes the work go with the lists and not with their items.
//
// A slot is what has one level of each kind: an item, which may be null, or an empty or null list.
#pragma once

#include <bit>
#include <cstdint>

#include "formats/parquet/rle.h"

namespace tokenlane {

// The levels of one page.
struct Levels {
  Bytes encoded;
  int64_t count = 0;
  uint32_t highest = 0;
};

// As for_each_low(), within one run that begins at `slot`.
bool for_each_low_in(const RleRun& run, int64_t slot, uint32_t highest, const auto& visit) {
  if (run.packed != nullptr && highest == 1) {
    for (int64_t first = 0; first < run.count; first += 64) {
      uint64_t zeros = ~load_unaligned<uint64_t>(run.packed + (first / 8));
      if (run.count - first < 64) zeros &= (uint64_t{1} << (run.count - first)) - 1;
      for (; zeros != 0; zeros &= zeros - 1) {
        if (!visit(slot + first + std::countr_zero(zeros), 0)) return false;
      }
    }
    return true;
  }
  const int width = std::bit_width(highest);
  for (int64_t i = 0; i < run.count; ++i) {
    const uint32_t level = run.packed != nullptr ? unpack_one(run.packed, width, i) : run.value;
    if (level > highest) throw Malformed("a level is out of range");
    if (level < highest && !visit(slot + i, static_cast<int>(level))) return false;
  }
  return true;
}

// Calls `visit(slot, level)` for each level under the highest, until it returns false. Throws
// Malformed.
void for_each_low(const Levels& levels, const auto& visit) {
  if (levels.highest == 0) return;
  RleReader runs(levels.encoded, std::bit_width(levels.highest), levels.count);
  int64_t slot = 0;
  for (RleRun run = runs.next(); run.count > 0; slot += run.count, run = runs.next()) {
    if (run.packed == nullptr && run.value == levels.highest) continue;
    if (!for_each_low_in(run, slot, levels.highest, visit)) return;
  }
}

}  // namespace tokenlane
