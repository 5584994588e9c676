// Going over all the files of a source at once, to index them.
#pragma once

#include <string>
#include <vector>

#include "catalog/reader.h"
#include "support/parallel.h"

namespace tokenlane {

// How many files to work on at once.
int threads_for(const Store& store);

// Runs `job(i)` for each file: one at a time until a job has given `column` a name, then side by
// side. The watcher counts files.
void for_each_file(Store& store, int64_t files, const std::string& column, const Watcher& watcher,
                   const std::function<void(int64_t, Workspace&)>& job);

// Indexes the files, taking from `known` each one that has not changed. If the first column has no
// name, the first file with rows chooses it for all.
Index build_index(Store& store, const std::vector<ListedFile>& files,
                  std::vector<WantedColumn> columns, const Index& known, const Watcher& watcher);

// Whether only a pass over the file's tokens can tell how many documents it has.
inline bool is_uncounted(const IndexedFile& file) {
  return !file.columns.empty() && !file.columns.front().chunks.empty() &&
         file.columns.front().chunks.front().is(Chunk::kUncounted);
}

// The file with exact counts, after that pass if it needs one.
IndexedFile count_documents(Store& store, IndexedFile file, Workspace& workspace);

}  // namespace tokenlane
