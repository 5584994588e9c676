#include "order/carried.h"

#include <algorithm>

#include "order/source.h"
#include "simd/crc32.h"

namespace tokenlane::order {
namespace {

std::shared_ptr<const BlockStarts> starts_of_carried(const Tape& whole,
                                                     const std::vector<Stretch>& stretches,
                                                     const Tape* earlier,
                                                     const std::vector<Written>& entries) {
  BlockStarts starts{0};
  starts.reserve(whole.blocks().end + 1);
  for (auto stretch = stretches.begin(); stretch != stretches.end(); ++stretch) {
    const int64_t end =
        stretch + 1 == stretches.end() ? whole.blocks().end : stretch[1].first_block;
    for (int64_t block = stretch->first_block, own = stretch->first; block < end; ++block, ++own) {
      int64_t units = stretch->kind == Stretch::Kind::kNew ? whole.block(block).size() : 0;
      if (stretch->kind == Stretch::Kind::kEarlier) units = earlier->block(own).size();
      if (stretch->kind == Stretch::Kind::kWritten) units = entries.at(own).units;
      starts.push_back(starts.back() + units);
    }
  }
  return std::make_shared<BlockStarts>(std::move(starts));
}

}  // namespace

Carried::Carried(const std::shared_ptr<const BlockStarts>& starts, const Tape& whole,
                 int32_t visits)
    : Tape(starts, group_units_for(starts->back(), whole, visits)) {}

Carried::Carried(const Tape& whole, std::vector<Stretch> stretches,
                 std::shared_ptr<const Tape> earlier, WrittenRest written, int32_t visits)
    : Carried(starts_of_carried(whole, stretches, earlier.get(), written.entries), whole, visits) {
  stretches_ = std::move(stretches);
  earlier_ = std::move(earlier);
  written_ = std::move(written);
}

std::vector<Range> Carried::runs_of(int64_t number) const {
  if (block(number).empty()) return {};
  const Stretch own = stretch_of(number);
  if (own.kind == Stretch::Kind::kEarlier) return earlier_->runs_of(own.first);
  if (own.kind == Stretch::Kind::kNew || !written_.counts_tokens) return Tape::runs_of(number);
  return read(written_.entries[own.first]);
}

Fragments Carried::fragments_of(int64_t number) const {
  const Stretch own = stretch_of(number);
  if (own.kind == Stretch::Kind::kEarlier) return earlier_->fragments_of(own.first);
  if (own.kind != Stretch::Kind::kWritten || written_.counts_tokens) return {};
  return {read(written_.entries[own.first]), written_.entries[own.first].units};
}

Stretch Carried::stretch_of(int64_t number) const {
  const Stretch& all =
      *(std::ranges::upper_bound(stretches_, number, {}, &Stretch::first_block) - 1);
  return {number, all.kind, all.first + number - all.first_block};
}

std::vector<Range> Carried::read(const Written& entry) const try {
  constexpr int64_t kRunBytes = 2 * sizeof(uint32_t);
  if (entry.runs == 0) return {};
  const Range range{entry.first_byte, entry.first_byte + (entry.runs * kRunBytes)};
  const std::vector<uint8_t> bytes = written_.runs->read(*written_.store, range, {});
  if (crc32_of(bytes) != entry.checksum) throw Malformed("a checksum does not match");
  std::vector<Range> runs;
  for (const uint8_t* at = bytes.data(); std::ssize(runs) < entry.runs; at += kRunBytes) {
    runs.push_back({load_unaligned<uint32_t>(at), load_unaligned<uint32_t>(at + sizeof(uint32_t))});
  }
  return runs;
} catch (const Malformed& cause) {
  throw SelectionLost(text(written_.runs->path(), ": the rest of the epoch cannot be read: ",
                           cause.what(), ". Delete that file, and start the job again."));
}

}  // namespace tokenlane::order
