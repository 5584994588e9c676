// A reader that shows one stored file in another way.
#pragma once

#include <memory>
#include <stdexcept>
#include <utility>

#include "catalog/reader.h"

namespace tokenlane {

// Its entry begins with the stored file's chunks. It is for loading alone: sidecars and the passes
// that index and verify go to the stored file.
class FileView : public Reader {
 public:
  // The view's entry, which keeps the view alive.
  static std::shared_ptr<const IndexedFile> entry_of(const std::shared_ptr<const FileView>& view) {
    return {view, &view->file_};
  }

  IndexedFile index(Store& /*store*/, const ListedFile& /*file*/,
                    const std::vector<WantedColumn>& /*columns*/,
                    Workspace& /*workspace*/) const final {
    refuse();
  }
  uint64_t hash_content(Store& /*store*/, const ListedFile& /*file*/,
                        Workspace& /*workspace*/) const final {
    refuse();
  }
  [[nodiscard]] bool is_sound(const Column& /*column*/, const IndexedFile& /*file*/) const final {
    return false;
  }
  SeekTable build_seek_table(Store& /*store*/, ChunkRef /*chunk*/,
                             Workspace& /*workspace*/) const final {
    refuse();
  }
  void find_faults(Store& /*store*/, ChunkRef /*chunk*/, Range /*allowed*/,
                   Workspace& /*workspace*/, const OnFault& /*report*/) const final {
    refuse();
  }

 protected:
  // `has_row_groups` says whether messages name the view's.
  FileView(std::shared_ptr<const IndexedFile> stored, bool has_row_groups)
      : Reader({.has_row_groups = has_row_groups}),
        stored_(std::move(stored)),
        file_(static_cast<const ListedFile&>(*stored_)) {
    file_.reader = this;
    file_.is_data = true;
    file_.rows = stored_->rows;
    for (const Column& column : stored_->columns) {
      file_.columns.push_back({column.name, column.type, column.leaf, column.chunks});
      file_.columns.back().width = column.width;
    }
  }

  // Unless the view has other row groups.
  [[nodiscard]] ChunkRef as_stored(const ChunkRef& chunk) const {
    return {stored_.get(), chunk.column_number, chunk.row_group};
  }

  std::shared_ptr<const IndexedFile> stored_;
  IndexedFile file_;

 private:
  [[noreturn]] static void refuse() { throw std::logic_error("a view of a file is for loading"); }
};

}  // namespace tokenlane
