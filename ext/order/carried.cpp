#include "order/carried.h"

#include <algorithm>

#include "simd/crc32.h"

namespace tokenlane::order {

Carried::Carried(std::shared_ptr<const BlockStarts> starts, int64_t group_units,
                 std::vector<Stretch> stretches, Earlier earlier, WrittenRest written)
    : Tape(std::move(starts), group_units),
      stretches_(std::move(stretches)),
      earlier_(std::move(earlier)),
      written_(std::move(written)) {}

std::vector<Range> Carried::runs_of(int64_t number) const {
  if (block(number).empty()) return {};
  const Stretch own = stretch_of(number);
  if (own.kind == Stretch::Kind::kEarlier) {
    return earlier_.given ? earlier_.given->runs_left(own.first)
                          : earlier_.tape->runs_of(own.first);
  }
  if (own.kind == Stretch::Kind::kNew || !written_.counts_tokens) return Tape::runs_of(number);
  return read(own.first);
}

Fragments Carried::fragments_of(int64_t number) const {
  const Stretch own = stretch_of(number);
  if (own.kind == Stretch::Kind::kNew || written_.counts_tokens) return {};
  if (own.kind == Stretch::Kind::kEarlier) return earlier_.tape->fragments_of(own.first);
  return {read(own.first), block(number).size()};
}

Stretch Carried::stretch_of(int64_t number) const {
  const Stretch& all =
      *(std::ranges::upper_bound(stretches_, number, {}, &Stretch::first_block) - 1);
  return {number, all.kind, all.first + number - all.first_block};
}

std::vector<Range> Carried::read(int64_t entry) const try {
  constexpr int64_t kRunBytes = 2 * sizeof(uint32_t);
  const Range range{written_.starts.at(entry), written_.starts.at(entry + 1)};
  if (range.empty()) return {};
  const std::vector<uint8_t> bytes = written_.runs->read(*written_.store, range, {});
  if (crc32_of(bytes) != written_.checksums.at(entry)) throw Malformed("a checksum does not match");
  std::vector<Range> runs;
  for (const uint8_t* at = bytes.data(); std::ssize(runs) < range.size() / kRunBytes;
       at += kRunBytes) {
    runs.push_back({load_unaligned<uint32_t>(at), load_unaligned<uint32_t>(at + sizeof(uint32_t))});
  }
  return runs;
} catch (const Malformed& cause) {
  throw SelectionLost(text(written_.runs->path(), ": the rest of the epoch cannot be read: ",
                           cause.what(), ". Delete that file, and start the job again."));
}

}  // namespace tokenlane::order
