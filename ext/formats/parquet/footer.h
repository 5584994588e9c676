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
// A file with no trace of Parquet comes back with `is_data` unset, unless it `must_be_parquet`.
// Throws DataError for anything else that is wrong with it.
IndexedFile index_file(Store& store, const FileInfo& info, bool must_be_parquet,
                       const std::vector<WantedColumn>& columns, Workspace& workspace);

}  // namespace tokenlane
