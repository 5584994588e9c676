// `tokenlane verify`: reading every value of a source.
#pragma once

#include <memory>
#include <vector>

#include "catalog/survey.h"

namespace tokenlane {

struct Verdict {
  std::shared_ptr<const IndexedFile> file;  // Null if it cannot even be indexed.
  std::vector<Fault> faults;
};

struct Demands {
  std::vector<WantedColumn> columns;  // The tokens, then any others.
  int64_t vocabulary = 0;
  int64_t longest_row = 0;  // 0 for any length.
};

// Decodes every value of each file, and goes on past faults.
std::vector<Verdict> verify_files(Store& store, const std::vector<ListedFile>& files,
                                  Demands demands, const Watcher& watcher);

// How many of the files with tokens have checksums for them. One that is too damaged to tell has
// none.
int64_t count_checksummed(Store& store, const Index& index, const Watcher& watcher);

}  // namespace tokenlane
