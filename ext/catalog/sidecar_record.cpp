#include "catalog/sidecar_record.h"

#include <algorithm>
#include <concepts>
#include <type_traits>

#include "catalog/reader.h"
#include "support/limits.h"

namespace tokenlane {
namespace {

// These are stored byte for byte, so changing one makes a new format version.
static_assert(sizeof(Leaf) == 16 && sizeof(Chunk) == 48 && sizeof(SeekPoint) == 40 &&
              sizeof(Hints) == 20);

template <typename T>
concept Plain = std::has_unique_object_representations_v<T> && !std::same_as<T, bool>;

template <typename T, typename Of>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Of>;

// The fields of each record in their stored order, once for both writing and reading.
void fields(auto& io, MaybeConst<SidecarContents> auto& contents) {
  io(contents.columns, contents.files);
}
void fields(auto& io, MaybeConst<SeekTable> auto& table) { io(table.points, table.has_rows); }
void fields(auto& io, MaybeConst<Column> auto& column) {
  io(column.name, column.type, column.leaf, column.chunks, column.notes, column.seek_tables);
}
void fields(auto& io, MaybeConst<FileInfo> auto& info) {
  io(info.path, info.size, info.version, info.changed_ns);
}
void fields(auto& io, MaybeConst<IndexedFile> auto& file) {
  io(file.info, file.is_data, file.content_hash, file.rows, file.writer, file.default_column,
     file.recorded_eos, file.columns, file.bins);
}
// What later versions have after the fields above. Every file of version 1 is the first reader's.
void later_fields(auto& io, MaybeConst<IndexedFile> auto& file, auto& format, uint64_t version) {
  if (version > 1) io(format, file.partners, file.hints, file.tokenizer, file.kept_lengths);
  if (version > 2) io(file.list_columns);
}

class FieldWriter {
 public:
  std::vector<uint8_t> bytes;

  void operator()(const auto&... values) { (put(values), ...); }

 private:
  void append(const void* from, size_t size) {
    const auto* first = static_cast<const uint8_t*>(from);
    bytes.insert(bytes.end(), first, first + size);
  }

  void put(bool value) { bytes.push_back(static_cast<uint8_t>(value)); }
  void put(const std::shared_ptr<const SeekTable>& table) { put(*table); }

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

class FieldReader {
 public:
  explicit FieldReader(Bytes record) : bytes_(record) {}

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

  void get(std::shared_ptr<const SeekTable>& table) {
    SeekTable fresh;
    get(fresh);
    table = std::make_shared<SeekTable>(std::move(fresh));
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

bool sound(const Chunk& chunk) {
  return chunk.offset >= 0 && chunk.stored_bytes >= 0 && chunk.decompressed_bytes >= 0 &&
         Int128{chunk.offset} + chunk.stored_bytes <= std::numeric_limits<int64_t>::max() &&
         chunk.documents >= 0 && chunk.documents <= chunk.rows && chunk.documents <= chunk.tokens &&
         chunk.tokens <= kMaxRowGroupValues && (chunk.tokens == 0 || chunk.documents > 0) &&
         chunk.codec >= 0 && chunk.codec < 16;
}

bool sound(const SeekTable& table, const Chunk& chunk) {
  if (table.points.size() < 2 || !table.has_rows) return false;
  const SeekPoint& first = table.points.front();
  const SeekPoint& last = table.points.back();
  const auto disordered = [](const SeekPoint& a, const SeekPoint& b) {
    return a.tokens > b.tokens || a.documents > b.documents || a.rows > b.rows || b.carried < 0 ||
           b.carried > b.tokens;
  };
  return (first.tokens | first.documents | first.rows | first.carried | last.carried) == 0 &&
         last.tokens == chunk.tokens && last.documents == chunk.documents &&
         last.rows == chunk.rows &&
         std::ranges::adjacent_find(table.points, disordered) == table.points.end();
}

bool sound(const Column& column, const IndexedFile& file) {
  const auto sound_chunk = [&](const Chunk& chunk) { return sound(chunk); };
  const auto sound_table = [&](const auto& entry) {
    return Range{0, std::ssize(column.chunks)}.holds(entry.first) &&
           sound(*entry.second, column.chunks[entry.first]);
  };
  return column.leaf.role <= Role::kTable &&
         column.chunks.size() == file.columns.front().chunks.size() &&
         std::ranges::all_of(column.chunks, sound_chunk) &&
         std::ranges::all_of(column.seek_tables, sound_table) &&
         file.reader->is_sound(column, file);
}

const Reader* reader_of(const std::string& format) {
  for (const Reader* reader : readers()) {
    if (reader->format().name == format) return reader;
  }
  throw Malformed(text("it has a file of the format \"", format, "\", which this tokenlane lacks"));
}

}  // namespace

std::vector<uint8_t> encode_contents(const SidecarContents& contents) {
  FieldWriter writer;
  writer(contents);
  return std::move(writer.bytes);
}

SidecarContents decode_contents(Bytes record) {
  SidecarContents contents;
  FieldReader{record}(contents);
  return contents;
}

std::vector<uint8_t> encode_file(const IndexedFile& file) {
  FieldWriter writer;
  writer(file);
  later_fields(writer, file, file.reader->format().name, kSidecarVersion);
  return std::move(writer.bytes);
}

IndexedFile decode_file(Bytes record, size_t columns, uint64_t version) {
  IndexedFile file;
  std::string format = readers().front()->format().name;
  FieldReader reader(record);
  reader(file);
  later_fields(reader, file, format, version);
  file.reader = reader_of(format);
  if (file.columns.size() != (file.rows > 0 ? columns : 0) ||
      file.partners.size() < file.reader->format().partners.size() ||
      !std::ranges::all_of(file.columns, [&](const Column& each) { return sound(each, file); })) {
    throw Malformed("a file's entry contradicts itself");
  }
  return file;
}

}  // namespace tokenlane
