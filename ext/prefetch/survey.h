// Going over all the files of a source at once: to index them, and to verify them.
#pragma once

#include <string>
#include <vector>

#include "decode/faults.h"
#include "index/footer.h"
#include "pack/source.h"
#include "prefetch/parallel.h"

namespace tokenlane {

struct ListedFile {
  FileInfo info;
  bool must_be_parquet = true;
};

// Indexes the files, taking from `known` each one that has not changed. If the first column has no
// name, the first file with rows chooses it for all. The watcher counts files.
Index build_index(Store& store, const std::vector<ListedFile>& files,
                  std::vector<WantedColumn> columns, const Index& known, const Watcher& watcher);

// The index with what `cut` needs: the bins of best-fit packing, and with `page_maps` the map of
// each chunk of several blocks. Files that need nothing are shared with `index`.
Index prepare_index(Store& store, Index index, const Cut& cut, bool page_maps,
                    const Watcher& watcher);

struct Verdict {
  std::shared_ptr<const IndexedFile> file;  // Null if even its footer is at fault.
  std::vector<Fault> faults;
};

struct Demands {
  std::vector<WantedColumn> columns;  // The tokens, then any aligned ones.
  int64_t vocabulary = 0;
  int64_t longest_row = 0;  // 0 for any length.
};

// Decodes every value of each file, and goes on past faults.
std::vector<Verdict> verify_files(Store& store, const std::vector<ListedFile>& files,
                                  Demands demands, const Watcher& watcher);

}  // namespace tokenlane
