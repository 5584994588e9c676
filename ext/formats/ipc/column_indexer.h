#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/arrays/array_reader.h"
#include "formats/ipc/fields.h"
#include "formats/ipc/list_batch.h"

namespace tokenlane {

// The batches in a column's notes.
int64_t count_batches(const Column& column);
ListBatch batch_at(const Column& column, int64_t number);

// Is shown a file's record batches in order, and gives one column's entry in the index.
class ColumnIndexer {
 public:
  // Throws DataError if the file has no such column. Its methods throw DataError, or Malformed.
  ColumnIndexer(const FileInfo& file, const Fields& fields, const WantedColumn& wanted);

  void add(Store& store, const BatchMetadata& metadata, Workspace& workspace);
  // That of the lists in its rows, or 0 if it has none.
  [[nodiscard]] int64_t width() const { return width_; }
  Column finish() &&;

 private:
  // That of a batch's inner lists. Throws DataError unless all that the file has are alike.
  int64_t check_width(const BatchReader& lists, int64_t count);
  // The rows' nulls and counts are checked once, here, so that reading can trust the offsets alone.
  void count_rows(const BatchReader& reader, const BatchMetadata& metadata, ListBatch& batch);
  void refuse_hidden_nulls(const BatchReader& reader, const BatchMetadata& metadata,
                           int64_t first_row, std::span<const Range> rows) const;

  const FileInfo& file_;
  Column column_;
  std::vector<FieldPosition> path_;
  ListBatch blank_;                 // What all the column's batches have in common.
  bool items_have_type_ = true;     // pandas gives them none if every list is empty.
  std::optional<ListBatch> inner_;  // The same of the lists in its rows, if it has any.
  int64_t width_ = 0;
  // Of the current batch.
  size_t items_node_ = 0;
  Range items_validity_;
  RowCounter counter_;
};

}  // namespace tokenlane
