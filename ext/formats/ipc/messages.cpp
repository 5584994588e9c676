#include "formats/ipc/messages.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/message.h>
#include <arrow/ipc/reader.h>
#include <arrow/type.h>
#include <arrow/util/compression.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "catalog/file_bytes.h"
#include "formats/ipc/flat_buffer.h"

namespace tokenlane {
namespace {

constexpr std::string_view kFileMagic = "ARROW1";
constexpr int64_t kTrailerBytes = 4 + kFileMagic.size();  // The footer's size, and the magic again.
// A message starts with these four bytes, and then the size of its metadata. Before Arrow 0.15 it
// started with the size.
constexpr std::string_view kMarker = "\xff\xff\xff\xff";
constexpr int64_t kPrefixBytes = 8;
constexpr int64_t kMetadataGuess = 2 * kKiB;  // Most come with the first request.

// Field numbers of Arrow's File.fbs and Message.fbs.
constexpr int kFooterBatches = 3;  // Each is its offset and two sizes.
constexpr int kMessageHeader = 2;
enum BatchField : uint8_t { kLength, kNodes, kBuffers, kCompression, kVariadicCounts };

template <typename T>
T or_malformed(arrow::Result<T>&& result) {
  if (!result.ok()) throw Malformed(result.status().message());
  return std::move(result).MoveValueUnsafe();
}

// For a file that may well be sound.
DataError unread(const FileInfo& file, const auto&... what) {
  return DataError{text(file.path, ": ", what..., ", which tokenlane does not read. Load it with",
                        " its writer, and save the tokens as Parquet.")};
}

template <typename T>
T or_unread(const FileInfo& file, arrow::Result<T>&& result) {
  if (result.status().IsNotImplemented())
    throw unread(file, "has a type that is not Arrow's own (", result.status().message(), ")");
  return or_malformed(std::move(result));
}

// With no marker, it is told by a size that fills up to a multiple of 8 bytes.
bool starts_as_old_stream(Bytes head, const FileInfo& file) {
  if (std::ssize(head) < kPrefixBytes) return false;
  const int64_t size = load_unaligned<uint32_t>(head.data());
  return size % 8 == 4 && size < file.size;
}

// Arrow 0.17 named a batch's codec among the message's labels.
int32_t labelled_codec(const arrow::ipc::Message& message) {
  const auto& labels = message.custom_metadata();
  const std::string name = labels ? labels->Get("ARROW:experimental_compression").ValueOr("") : "";
  if (name.empty()) return 0;
  return name == "ZSTD" || name == "zstd" ? arrow::Compression::ZSTD
                                          : arrow::Compression::LZ4_FRAME;
}

DataError cut_short(const FileInfo& file) {
  return DataError{text(file.path,
                        ": starts as Arrow but lacks its end, so it is cut short or still being",
                        " written. Copy it again, or wait for its writer.")};
}

}  // namespace

MessageReader::MessageReader(Store& store, const FileInfo& file, const Workspace& workspace)
    : store_(store), file_(file), workspace_(workspace) {
  const std::vector<uint8_t> head = read_head(store, file, kPrefixBytes, workspace);
  if (as_text(head).starts_with(kFileMagic)) {
    read_footer();
  } else if (as_text(head).starts_with("FEA1")) {
    throw unread(file, "is version 1 of Feather");
  } else if ((as_text(head).starts_with(kMarker) || starts_as_old_stream(head, file)) &&
             advance()) {
    // ReadSchema() takes any message for a schema, though Arrow has verified it only as its type.
    if (message_->type() != arrow::ipc::MessageType::SCHEMA)
      throw Malformed("its first message is no schema");
    arrow::ipc::DictionaryMemo dictionaries;
    schema_ = or_unread(file, arrow::ipc::ReadSchema(*message_, &dictionaries));
  } else {
    throw DataError(
        text(file.path,
             head.empty() ? ": is empty (0 bytes)" : ": does not start as an Arrow file or stream",
             ". Restore it, or save it again with pyarrow."));
  }
  if (!schema_->is_native_endian()) throw unread(file, "is big-endian Arrow");
}

MessageReader::~MessageReader() = default;

void MessageReader::read_footer() {
  const auto trailer =
      read_range(store_, file_, {file_.size - kTrailerBytes, file_.size}, workspace_);
  if (!as_text(trailer).ends_with(kFileMagic)) throw cut_short(file_);
  const int64_t size = load_unaligned<uint32_t>(trailer.data());
  if (size > kMaxFooterBytes) throw Malformed(text("its footer claims ", size, " bytes"));
  // Arrow opens a file by its end alone, and passes over the few bytes before the footer.
  const Range end{file_.size - kTrailerBytes - size - kPrefixBytes, file_.size};
  const auto bytes = arrow::Buffer::FromVector(read_range(store_, file_, end, workspace_));
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.ensure_native_endian = false;
  schema_ = or_unread(file_, arrow::ipc::RecordBatchFileReader::Open(
                                 std::make_shared<arrow::io::BufferReader>(bytes), options))
                ->schema();

  listed_.emplace();
  const auto footer = FlatTable::root_of({bytes->data() + kPrefixBytes, static_cast<size_t>(size)});
  for (const auto& block : footer.vector<std::array<int64_t, 3>>(kFooterBatches))
    listed_->push_back(block[0]);
}

bool MessageReader::advance() {
  if (workspace_.stop.stop_requested()) throw Cancelled();
  if (next_ == file_.size && !listed_) {
    throw DataError(text(file_.path,
                         ": is an Arrow stream with no mark of its end, so its writer was",
                         " not closed, and record batches may be missing. If it is whole, add the",
                         R"( mark: printf '\377\377\377\377\0\0\0\0' >> )", file_.path));
  }
  if (next_ < 0 || next_ > file_.size - 4) throw cut_short(file_);
  std::vector<uint8_t> bytes =
      read_range(store_, file_, {next_, std::min(next_ + kMetadataGuess, file_.size)}, workspace_);
  const int64_t prefix = as_text(bytes).starts_with(kMarker) ? kPrefixBytes : 4;
  if (std::ssize(bytes) < prefix) throw cut_short(file_);
  const int64_t size = load_unaligned<uint32_t>(&bytes[prefix - 4]);
  const Range metadata{next_ + prefix, next_ + prefix + size};
  if (size == 0) {
    if (metadata.end == file_.size && !listed_) return false;
    if (listed_ || prefix != kPrefixBytes)
      throw Malformed(text("no message starts at byte ", next_));
    throw unread(file_, "has more after the end of its stream, such as a second one");
  }
  if (metadata.end > file_.size) throw cut_short(file_);
  if (size > kMaxFooterBytes)
    throw Malformed(text("a message claims ", size, " bytes of metadata"));
  if (prefix + size <= std::ssize(bytes)) {
    bytes = {bytes.begin() + prefix, bytes.begin() + prefix + size};
  } else {
    bytes = read_range(store_, file_, metadata, workspace_);
  }
  message_ =
      or_malformed(arrow::ipc::Message::Open(arrow::Buffer::FromVector(std::move(bytes)), nullptr));
  const int64_t body_bytes = message_->body_length();
  if (body_bytes < 0 || body_bytes > file_.size - metadata.end) throw cut_short(file_);
  body_ = {metadata.end, metadata.end + body_bytes};
  next_ = body_.end;
  return true;
}

std::optional<BatchMetadata> MessageReader::next_batch() {
  if (listed_) {
    if (listed_->empty()) return std::nullopt;
    next_ = listed_->front();
    listed_->pop_front();
  }
  do {
    if (!advance()) return std::nullopt;
  } while (message_->type() == arrow::ipc::MessageType::DICTIONARY_BATCH);
  const arrow::Buffer& bytes = *message_->metadata();
  const auto header =
      FlatTable::root_of({bytes.data(), static_cast<size_t>(bytes.size())}).table(kMessageHeader);
  if (message_->type() != arrow::ipc::MessageType::RECORD_BATCH || !header) {
    throw Malformed("one of its messages is no record batch");
  }
  BatchMetadata batch{
      .rows = header->number<int64_t>(kLength),
      .nodes = header->vector<BatchMetadata::Node>(kNodes),
      .variadic_counts = header->vector<int64_t>(kVariadicCounts),
      .codec = labelled_codec(*message_),
      .is_version_4 = message_->metadata_version() == arrow::ipc::MetadataVersion::V4};
  for (const auto& [offset, size] : header->vector<std::array<int64_t, 2>>(kBuffers)) {
    if (offset < 0 || size < 0 || offset > body_.size() - size)
      throw Malformed("a buffer lies outside its record batch");
    batch.buffers.push_back({body_.begin + offset, body_.begin + offset + size});
  }
  if (const auto compression = header->table(kCompression)) {
    batch.codec = compression->number<int8_t>(0) == 0 ? arrow::Compression::LZ4_FRAME
                                                      : arrow::Compression::ZSTD;
  }
  return batch;
}

}  // namespace tokenlane
