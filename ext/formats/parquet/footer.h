// From a file's footer to its entry in the index.
#pragma once

#include <string>
#include <vector>

#include "catalog/reader.h"
#include "formats/parquet/schema.h"
#include "support/workspace.h"

namespace tokenlane {

// Reads the footer, and the levels of any chunk whose token count the footer does not prove.
//
// A file with no trace of Parquet comes back with `is_data` unset. Throws DataError for anything
// else that is wrong with it.
IndexedFile index_file(Store& store, const ListedFile& listed,
                       const std::vector<WantedColumn>& columns, Workspace& workspace);

// As Reader::hash_content(); 0 for a file that has no footer.
uint64_t hash_footer(Store& store, const FileInfo& info, const Workspace& workspace);

}  // namespace tokenlane
