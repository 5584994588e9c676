#include "order/carried.h"

#include <algorithm>

#include "simd/crc32.h"

namespace tokenlane::order {

std::vector<int64_t> KeptLists::read(int64_t number) const try {
  const Range range{starts.at(number), starts.at(number + 1)};
  if (range.empty()) return {};
  const std::vector<uint8_t> bytes = runs->read(*store, range, {});
  if (crc32_of(bytes) != checksums.at(number)) throw Malformed("a checksum does not match");
  std::vector<int64_t> numbers(bytes.size() / sizeof(uint32_t));
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = load_unaligned<uint32_t>(&bytes[i * sizeof(uint32_t)]);
  }
  return numbers;
} catch (const Malformed& cause) {
  throw SelectionLost(text(runs->path(), ": the rest of the epoch cannot be read: ", cause.what(),
                           ". Delete that file, and start the job again."));
}

Carried::Carried(int64_t blocks, int64_t group_units, std::vector<Heading> headings,
                 KeptLists sizes, std::vector<Stretch> stretches, Earlier earlier,
                 WrittenRest written)
    : Tape(blocks, group_units, std::move(headings),
           [sizes = std::move(sizes)](Range page) { return sizes.read(page.begin / kPageBlocks); }),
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

std::vector<Range> Carried::read(int64_t entry) const {
  const std::vector<int64_t> edges = written_.edges.read(entry);
  std::vector<Range> runs;
  for (size_t i = 0; i + 1 < edges.size(); i += 2) runs.push_back({edges[i], edges[i + 1]});
  return runs;
}

}  // namespace tokenlane::order
