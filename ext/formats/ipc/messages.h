// The messages of an IPC file. Arrow parses the schema. A record batch's metadata is parsed here,
// since Arrow does not tell where a buffer lies.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "store/store.h"
#include "support/range.h"
#include "support/workspace.h"

namespace arrow {
class Schema;
namespace ipc {
class Message;
}
}  // namespace arrow

namespace tokenlane {

// A record batch's metadata. Both lists go through the schema's fields depth first.
struct BatchMetadata {
  struct Node {
    int64_t length;
    int64_t nulls;
  };

  int64_t rows = 0;
  std::vector<Node> nodes;
  std::vector<Range> buffers;            // Bytes of the file.
  std::vector<int64_t> variadic_counts;  // The further buffers of each field of a view type.
  int32_t codec = 0;                     // An arrow::Compression::type, for each buffer by itself.
  bool is_version_4 = false;  // As before Arrow 1.0, when a union had a buffer for its nulls.
};

// Goes through a file from front to back, and reads no body. Its methods throw DataError, or
// Malformed.
class MessageReader {
 public:
  MessageReader(Store& store, const FileInfo& file, const Workspace& workspace);
  MessageReader(const MessageReader&) = delete;
  MessageReader& operator=(const MessageReader&) = delete;
  ~MessageReader();

  [[nodiscard]] const arrow::Schema& schema() const { return *schema_; }
  // Nothing after the last.
  std::optional<BatchMetadata> next_batch();

 private:
  void read_footer();
  // Reads the message at `next_` and moves past it, or returns false at a stream's end.
  bool advance();

  Store& store_;
  const FileInfo& file_;
  const Workspace& workspace_;
  // Where the record batches still to come begin, if a footer lists them. A stream has none.
  std::optional<std::deque<int64_t>> listed_;
  int64_t next_ = 0;
  std::unique_ptr<arrow::ipc::Message> message_;
  Range body_;
  std::shared_ptr<arrow::Schema> schema_;
};

}  // namespace tokenlane
