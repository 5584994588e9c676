#include "catalog/sidecar.h"

#include <algorithm>
#include <array>
#include <utility>

#include "catalog/reader.h"
#include "catalog/sidecar_record.h"
#include "support/byte_reader.h"
#include "support/hash.h"
#include "support/limits.h"

namespace tokenlane {
namespace {

constexpr std::array<char, 8> kMagic{'T', 'L', 'I', 'N', 'D', 'E', 'X', '\n'};
constexpr int64_t kReadBytes = 4 * kMiB;

struct Preamble {
  std::array<char, 8> magic = kMagic;
  uint64_t version = kSidecarVersion;
};

// Comes before each record. The hash is seeded with the one before, so none can be moved or lost.
struct Frame {
  uint64_t size = 0;
  uint64_t hash = 0;
};

template <typename T>
Bytes bytes_of(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof(T)};
}

// Reads a few megabytes at a time, so that a large index is not in memory twice.
class RecordReader {
 public:
  using Read = std::function<void(int64_t offset, std::span<uint8_t> into)>;

  RecordReader(int64_t size, Read read) : size_(size), read_(std::move(read)) {}

  [[nodiscard]] bool at_end() const { return offset_ == size_; }

  // Valid until the next call.
  Bytes take(uint64_t count) {
    if (std::cmp_greater(count, size_ - offset_)) throw Malformed("it is cut short");
    const Range wanted{offset_, offset_ + static_cast<int64_t>(count)};
    if (wanted.end > buffered_.end) {
      buffered_ = {offset_, std::min(std::max(wanted.end, offset_ + kReadBytes), size_)};
      buffer_.resize(buffered_.size());
      read_(offset_, buffer_);
    }
    offset_ = wanted.end;
    return Bytes(buffer_).subspan(wanted.begin - buffered_.begin, count);
  }

  Bytes take_record() {
    const auto frame = load_unaligned<Frame>(take(sizeof(Frame)).data());
    const Bytes record = take(frame.size);
    hash_ = hash_bytes(record, hash_);
    if (hash_ != frame.hash) throw Malformed("its checksum does not match");
    return record;
  }

 private:
  int64_t size_;
  Read read_;
  std::vector<uint8_t> buffer_;
  Range buffered_;
  int64_t offset_ = 0;
  uint64_t hash_ = 0;
};

Index read_sidecar(const std::string& path, RecordReader reader) try {
  const auto preamble = load_unaligned<Preamble>(reader.take(sizeof(Preamble)).data());
  if (preamble.magic != kMagic) throw Malformed("it does not start as an index");
  if (preamble.version < 1 || preamble.version > kSidecarVersion) {
    throw Malformed(text("it has format version ", preamble.version,
                         ", and this tokenlane reads up to ", kSidecarVersion));
  }
  const SidecarContents contents = decode_contents(reader.take_record());
  Index index{.columns = contents.columns};
  for (uint64_t i = 0; i < contents.files; ++i) {
    index.files.push_back(std::make_shared<IndexedFile>(
        decode_file(reader.take_record(), index.columns.size(), preamble.version)));
  }
  if (!reader.at_end()) throw Malformed("it goes on past its end");
  return index;
} catch (const Malformed& cause) {
  throw DataError(text(path, ": this saved index cannot be used: ", cause.what(),
                       ". Build it again with `tokenlane index`."));
}

}  // namespace

std::vector<uint8_t> encode_sidecar(const Index& index) {
  std::vector<uint8_t> all;
  uint64_t hash = 0;
  const auto write = [&](Bytes bytes) { all.insert(all.end(), bytes.begin(), bytes.end()); };
  const auto write_record = [&](Bytes record) {
    hash = hash_bytes(record, hash);
    write(bytes_of(Frame{record.size(), hash}));
    write(record);
  };
  write(bytes_of(Preamble{}));
  write_record(encode_contents({index.columns, index.files.size()}));
  for (const auto& file : index.files) write_record(encode_file(*file));
  return all;
}

bool is_sidecar(Store& store, const FileInfo& file, const std::stop_token& stop) {
  std::array<uint8_t, kMagic.size()> head{};
  if (file.size < std::ssize(head)) return false;
  store.read(file, 0, head, stop);
  return std::ranges::equal(head, kMagic);
}

Index load_sidecar(Store& store, const FileInfo& file, const std::stop_token& stop) {
  return read_sidecar(file.path, {file.size, [&](int64_t offset, std::span<uint8_t> into) {
                                    store.read(file, offset, into, stop);
                                  }});
}

Index decode_sidecar(Bytes bytes, const std::string& path) {
  return read_sidecar(path, {std::ssize(bytes), [&](int64_t offset, std::span<uint8_t> into) {
                               std::ranges::copy(bytes.subspan(offset, into.size()), into.begin());
                             }});
}

}  // namespace tokenlane
