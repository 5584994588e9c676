// The passes over a source that some settings need before the first batch.
#pragma once

#include "support/parallel.h"
#include "tokens/blocks.h"

namespace tokenlane {

// The index with what `cut` needs: exact counts of documents unless it cuts by tokens alone, and
// the bins of best-fit packing. With `seek_tables`, also the table of each chunk of several blocks.
// Files that need nothing are shared with `index`.
Index prepare_index(Store& store, Index index, const Cut& cut, bool seek_tables,
                    const Watcher& watcher);

// Whether prepare_index() would leave the file as it is.
bool is_prepared(const IndexedFile& file, const Cut& cut, bool seek_tables);

// The best-fit bins of each of the file's blocks, from the lengths of all its rows.
std::vector<int64_t> count_bins(const std::shared_ptr<const IndexedFile>& stored,
                                std::span<const int64_t> lengths, const Cut& cut);

}  // namespace tokenlane
