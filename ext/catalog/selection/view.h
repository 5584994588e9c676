// A file as a selection leaves it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "catalog/reader.h"
#include "catalog/selection/runs.h"

namespace tokenlane {

// Where the encoded runs of a source's files lie, one file's after another's.
struct RunStore {
  FileInfo file;
  int64_t offset = 0;
  std::vector<uint8_t> held;  // If not empty, all of them, and `file` is only for messages.
};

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
std::shared_ptr<const IndexedFile> view_of(std::shared_ptr<const IndexedFile> stored,
                                           ChosenFile chosen);

}  // namespace tokenlane
