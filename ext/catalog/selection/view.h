// selection/ shows a file as a selection leaves it, so that nothing above knows of one.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "catalog/reader.h"
#include "catalog/selection/run_store.h"
#include "catalog/selection/runs.h"

namespace tokenlane {

// What is chosen of one file, without its runs.
struct ChosenFile {
  std::vector<Section> sections;
  std::shared_ptr<const RunStore> runs;
  int64_t first_byte = 0;  // Of its own runs among those.
  // Tells it from other choices. It ends the keys of the stored file's bins that are for this one.
  std::string tag;
};

// An entry that gives the counts, and whose reader gives the tokens, of the chosen rows alone. Rows
// keep their numbers. It is for loading, not for a sidecar. Throws DataError if `chosen` cannot be
// of that file.
std::shared_ptr<const IndexedFile> view_of(const std::shared_ptr<const IndexedFile>& stored,
                                           ChosenFile chosen);

// What an entry has of its stored file's tokens, which count along `axis` through all row groups.
// The entry need not be a view.
std::vector<Range> stored_runs(Store& store, const IndexedFile& file, Axis axis,
                               const Workspace& workspace);

}  // namespace tokenlane
