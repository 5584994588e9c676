#include "index/sidecar_record.h"

#include <algorithm>
#include <concepts>
#include <type_traits>

#include "support/limits.h"

namespace tokenlane {
namespace {

// These are stored byte for byte, so changing one makes a new format version.
static_assert(sizeof(Leaf) == 16 && sizeof(Chunk) == 48 && sizeof(Place) == 40 &&
              sizeof(PageIndex) == 32);

template <typename T>
concept Plain = std::has_unique_object_representations_v<T> && !std::same_as<T, bool>;

template <typename T, typename Of>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Of>;

// The fields of each record in their stored order, once for both writing and reading.
void fields(auto& io, MaybeConst<SidecarContents> auto& contents) {
  io(contents.columns, contents.files);
}
void fields(auto& io, MaybeConst<PageMap> auto& map) { io(map.places, map.has_rows); }
void fields(auto& io, MaybeConst<Column> auto& column) {
  io(column.name, column.type, column.leaf, column.chunks, column.page_index, column.page_maps);
}
void fields(auto& io, MaybeConst<IndexedFile> auto& file) {
  io(file.info.path, file.info.size, file.info.version, file.info.changed_ns, file.is_parquet,
     file.footer_hash, file.rows, file.writer, file.default_column, file.recorded_eos, file.columns,
     file.bins);
}

class Writer {
 public:
  std::vector<uint8_t> bytes;

  void operator()(const auto&... values) { (put(values), ...); }

 private:
  void append(const void* from, size_t size) {
    const auto* first = static_cast<const uint8_t*>(from);
    bytes.insert(bytes.end(), first, first + size);
  }

  void put(bool value) { bytes.push_back(static_cast<uint8_t>(value)); }
  void put(const std::shared_ptr<const PageMap>& map) { put(*map); }

  template <typename Key, typename Value>
  void put(const std::map<Key, Value>& map) {
    put(uint64_t{map.size()});
    for (const auto& [key, value] : map) (*this)(key, value);
  }

  template <typename T>
  void put(const T& value) {
    if constexpr (Plain<T>) {
      append(&value, sizeof(T));
    } else if constexpr (std::ranges::contiguous_range<T>) {
      put(uint64_t{value.size()});
      if constexpr (Plain<typename T::value_type>) {
        append(value.data(), value.size() * sizeof(typename T::value_type));
      } else {
        for (const auto& item : value) put(item);
      }
    } else {
      fields(*this, value);
    }
  }
};

class Reader {
 public:
  explicit Reader(Bytes record) : bytes_(record) {}

  void operator()(auto&... values) { (get(values), ...); }

 private:
  // No count can exceed the bytes that are left, which bounds every allocation.
  uint64_t count() {
    uint64_t items = 0;
    get(items);
    if (items > bytes_.rest().size()) throw EndOfBytes();
    return items;
  }

  void get(bool& value) { value = bytes_.byte() != 0; }

  void get(std::shared_ptr<const PageMap>& map) {
    PageMap fresh;
    get(fresh);
    map = std::make_shared<PageMap>(std::move(fresh));
  }

  template <typename Key, typename Value>
  void get(std::map<Key, Value>& map) {
    for (uint64_t left = count(); left > 0; --left) {
      Key key{};
      get(key);
      get(map[key]);
    }
  }

  template <typename T>
  void get(T& value) {
    if constexpr (Plain<T>) {
      value = load_unaligned<T>(bytes_.take(sizeof(T)).data());
    } else if constexpr (std::ranges::contiguous_range<T>) {
      const uint64_t items = count();
      if constexpr (Plain<typename T::value_type>) {
        const Bytes stored = bytes_.take(items * sizeof(typename T::value_type));
        value.resize(items);
        std::ranges::copy(stored, reinterpret_cast<uint8_t*>(value.data()));
      } else {
        for (uint64_t i = 0; i < items; ++i) get(value.emplace_back());
      }
    } else {
      fields(*this, value);
    }
  }

  ByteReader bytes_;
};

bool inside(Range range, int64_t size) {
  return 0 <= range.begin && range.begin <= range.end && range.end <= size;
}

bool sound(const Chunk& chunk, int64_t file_size) {
  return chunk.offset >= 0 && chunk.offset <= file_size && chunk.stored_bytes >= 0 &&
         chunk.stored_bytes <= file_size - chunk.offset && chunk.decompressed_bytes >= 0 &&
         chunk.documents >= 0 && chunk.documents <= chunk.rows && chunk.documents <= chunk.tokens &&
         chunk.tokens <= kMaxRowGroupValues && (chunk.tokens == 0 || chunk.documents > 0) &&
         chunk.codec >= 0 && chunk.codec < 16;
}

bool sound(const PageMap& map, const Chunk& chunk) {
  if (map.places.size() < 2 || !map.has_rows) return false;
  const Place& first = map.places.front();
  const Place& last = map.places.back();
  const auto disordered = [](const Place& a, const Place& b) {
    return a.offset >= b.offset || a.tokens > b.tokens || a.documents > b.documents ||
           a.rows > b.rows || b.carried < 0 || b.carried > b.tokens;
  };
  return first.offset >= chunk.offset &&
         (first.tokens | first.documents | first.rows | first.carried | last.carried) == 0 &&
         last.offset == chunk.offset + chunk.stored_bytes && last.tokens == chunk.tokens &&
         last.documents == chunk.documents && last.rows == chunk.rows &&
         std::ranges::adjacent_find(map.places, disordered) == map.places.end();
}

bool sound(const Column& column, const IndexedFile& file) {
  const int64_t size = file.info.size;
  const Leaf& leaf = column.leaf;
  return leaf.physical_type >= 0 && leaf.physical_type < 8 && leaf.max_repetition >= 0 &&
         leaf.max_definition >= leaf.max_repetition && leaf.item_definition >= 0 &&
         leaf.item_definition <= leaf.max_definition && leaf.role <= Role::kTable &&
         column.chunks.size() == file.columns.front().chunks.size() &&
         (column.page_index.empty() || column.page_index.size() == column.chunks.size()) &&
         std::ranges::all_of(
             column.chunks, [&](const Chunk& chunk) { return sound(chunk, size); }) &&
         std::ranges::all_of(
             column.page_index,
             [&](const PageIndex& at) {
               return inside(at.offsets, size) && inside(at.counts, size);
             }) &&
         std::ranges::all_of(
             column.page_maps,
             [&](const auto& entry) {
               return Range{0, std::ssize(column.chunks)}.holds(entry.first) &&
                      sound(*entry.second, column.chunks[entry.first]);
             });
}

template <typename Record>
std::vector<uint8_t> encode(const Record& record) {
  Writer writer;
  writer(record);
  return std::move(writer.bytes);
}

template <typename Record>
Record decode(Bytes bytes) {
  Record record;
  Reader{bytes}(record);
  return record;
}

}  // namespace

std::vector<uint8_t> encode_contents(const SidecarContents& contents) { return encode(contents); }

SidecarContents decode_contents(Bytes record) { return decode<SidecarContents>(record); }

std::vector<uint8_t> encode_file(const IndexedFile& file) { return encode(file); }

IndexedFile decode_file(Bytes record, size_t columns) {
  auto file = decode<IndexedFile>(record);
  if (file.columns.size() != (file.rows > 0 ? columns : 0) ||
      !std::ranges::all_of(file.columns, [&](const Column& each) { return sound(each, file); })) {
    throw Malformed("a file's entry contradicts itself");
  }
  return file;
}

}  // namespace tokenlane
