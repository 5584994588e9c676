// Columns with a list of one width for each token, such as a teacher's top-k ids.
//
// A format's reader takes each row of such a column for one flat list. This view counts it in
// tokens, so that selections, blocks and packings need know nothing of it.
#pragma once

#include <memory>

#include "catalog/index.h"

namespace tokenlane {

// How many values an aligned column has for each token, by the file's counts.
int32_t values_a_token(const IndexedFile& file, int32_t column);

// The file itself, unless it has such a column.
std::shared_ptr<const IndexedFile> by_token(const std::shared_ptr<const IndexedFile>& stored);

}  // namespace tokenlane
