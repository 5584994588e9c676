#include "formats/ipc/list_batch.h"

#include <arrow/util/compression.h>

#include <algorithm>

#include "catalog/file_bytes.h"
#include "formats/arrays/stored_values.h"

namespace tokenlane {
namespace {

constexpr int64_t kRowsAtOnce = small_in_tests(256 * kKiB);
// A compressed buffer starts with its size once decompressed, or with this if it was left as it is.
constexpr int64_t kNotCompressed = -1;
constexpr int64_t kSizeBytes = 8;

}  // namespace

void BatchReader::scan_rows(Range rows, const OnRows& on_rows) const {
  for (int64_t first = rows.begin; first < rows.end; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows.end - first);
    std::vector<uint8_t> valid(count, 1);
    if (!batch_.validity.empty()) read_bits(batch_.validity, first, valid);
    std::vector<uint8_t> offsets((count + 1) * batch_.offset_bytes);
    if (!offsets.empty()) read_bytes(batch_.offsets, first * batch_.offset_bytes, offsets);
    const auto start_of = [&](int64_t row) -> int64_t {
      if (batch_.offset_bytes == 0) return (first + row) * batch_.list_size;
      const int64_t offset = batch_.offset_bytes == 4 ? load_unaligned<int32_t>(&offsets[4 * row])
                                                      : load_unaligned<int64_t>(&offsets[8 * row]);
      const int64_t width = std::max(batch_.list_size, 1);
      return Range{0, (kMaxRowGroupValues / width) + 1}.holds(offset) ? offset * width : -1;
    };
    std::vector<Range> items(count);
    for (int64_t row = 0; row < count; ++row) {
      items[row] = {start_of(row), start_of(row + 1)};
      if (!Range{0, kMaxRowGroupValues}.covers(items[row])) {
        throw damaged(file_, "row ", batch_.rows.begin + first + row, " ends where none can");
      }
      if (valid[row] == 0) items[row].end = items[row].begin;
    }
    on_rows(items);
  }
}

void BatchReader::read_tokens(const Leaf& leaf, int64_t first, std::span<uint8_t> into) const {
  if (batch_.first_item >= 0) {
    read_items(leaf, batch_.first_item + first, into);
    return;
  }
  // Null rows take room here, as in lists of a fixed size. So all from the first token to the last
  // is read, and the gaps are closed.
  const int64_t width = width_of(leaf);
  const Range wanted{first, first + (std::ssize(into) / width)};
  std::vector<Range> used;
  int64_t token = 0;
  scan_rows({0, batch_.rows.size()}, [&](std::span<const Range> rows) {
    for (const Range& items : rows) {
      const Range part = wanted.within({token, token + items.size()});
      if (!part.empty())
        used.push_back({items.begin + part.begin - token, items.begin + part.end - token});
      token += items.size();
    }
  });
  if (token != batch_.tokens.size() ||
      used.back().end > size_of(batch_.values) * (leaf.bits == 1 ? 8 : 1)) {
    throw damaged(file_, "a record batch is not the one that was indexed");
  }
  const Buffer all = workspace_.pool->take((used.back().end - used.front().begin) * width);
  read_items(leaf, used.front().begin, all.bytes());
  uint8_t* out = into.data();
  for (const Range& items : used) {
    out = std::copy_n(all.data() + ((items.begin - used.front().begin) * width),
                      items.size() * width, out);
  }
}

void BatchReader::read_items(const Leaf& leaf, int64_t first, std::span<uint8_t> into) const {
  if (leaf.bits == 1) {
    read_bits(batch_.values, first, into);
  } else {
    read_bytes(batch_.values, first * width_of(leaf), into);
  }
}

void BatchReader::read_bits(Range buffer, int64_t first, std::span<uint8_t> into) const {
  const int64_t skipped = first % 8;
  std::vector<uint8_t> packed(divide_up(skipped + std::ssize(into), 8));
  read_bytes(buffer, first / 8, packed);
  for (int64_t i = 0; i < std::ssize(into); ++i)
    into[i] = (packed[(skipped + i) / 8] >> ((skipped + i) % 8)) & 1;
}

int64_t BatchReader::size_of(Range buffer) const {
  if (batch_.codec == 0 || buffer.empty()) return buffer.size();
  const auto prefix =
      read_range(store_, file_, {buffer.begin, buffer.begin + kSizeBytes}, workspace_);
  const auto size = load_unaligned<int64_t>(prefix.data());
  if (buffer.size() < kSizeBytes || size < kNotCompressed)
    throw damaged(file_, "a buffer has a size that cannot be");
  if (size > kMaxPageBytes) {
    throw DataError(text(file_.path, ": has a compressed buffer of ", size,
                         " bytes, over the limit of ", kMaxPageBytes,
                         ". Write it again with no compression, or with smaller record batches."));
  }
  return size == kNotCompressed ? buffer.size() - kSizeBytes : size;
}

void BatchReader::read_bytes(Range buffer, int64_t first, std::span<uint8_t> into) const {
  const int64_t size = size_of(buffer);
  if (first > size - std::ssize(into)) throw damaged(file_, "a buffer is too short for its rows");
  if (batch_.codec == 0) {
    read_into(store_, file_, buffer.begin + first, into, workspace_);
    return;
  }
  const Buffer stored = workspace_.pool->take(buffer.size());
  read_into(store_, file_, buffer.begin, stored.bytes(), workspace_);
  const Bytes body = stored.bytes().subspan(kSizeBytes);
  if (load_unaligned<int64_t>(stored.data()) == kNotCompressed) {
    std::ranges::copy(body.subspan(first, into.size()), into.begin());
    return;
  }
  const Stopwatch stopwatch(*workspace_.meter, Activity::kDecompress);
  const Buffer whole = workspace_.pool->take(size);
  const auto codec =
      arrow::util::Codec::Create(static_cast<arrow::Compression::type>(batch_.codec));
  const arrow::Result<int64_t> written =
      codec.ok() ? (*codec)->Decompress(std::ssize(body), body.data(), size, whole.data())
                 : codec.status();
  if (!written.ok() || *written != size)
    throw damaged(file_, "the buffer at byte ", buffer.begin, " cannot be decompressed");
  std::ranges::copy(whole.bytes().subspan(first, into.size()), into.begin());
}

}  // namespace tokenlane
