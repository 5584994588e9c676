// Which of a record batch's nodes and buffers belong to each column.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "catalog/columns.h"
#include "formats/ipc/messages.h"

namespace tokenlane {

// How many of each come before a field.
struct FieldPosition {
  size_t node = 0;
  size_t buffer = 0;  // Without the further buffers of view types, whose number differs by batch.
  size_t views = 0;
  size_t unions = 0;

  // The number of the field's first buffer in this batch.
  [[nodiscard]] size_t first_buffer(const BatchMetadata& batch) const;
};

struct Fields {
  // `path` is for messages.
  Fields(const arrow::Schema& schema, std::string path);

  // Throws Malformed unless the batch has just the nodes and buffers of the schema.
  void check(const BatchMetadata& batch) const;

  Columns columns;
  // For each column: the positions of the structs round it, and then its own.
  std::vector<std::vector<FieldPosition>> paths;
  FieldPosition end;
};

}  // namespace tokenlane
