// Files that store no boundaries, in which an id parts the documents. The id stays in its document.
//
// To cut by tokens alone needs no pass: the delimiters are found in each range as it is read. All
// else needs to know how many documents come before a point, and so takes one pass to count them.
#pragma once

#include "formats/arrays/array_reader.h"

namespace tokenlane {

inline bool has_delimiter(const Hints& hints) {
  return hints.ends_with >= 0 || hints.starts_with >= 0;
}

// Marks the file's chunk as delimited and uncounted, with the counts that a sample of its ids
// suggests.
void estimate_documents(IndexedFile& file, const Buffer& sample);

// The pass. It gives the length of every document, and returns the seek table.
SeekTable scan_delimited(const ArrayReader& reader, Store& store, ChunkRef chunk,
                         Workspace& workspace, const OnLengths& on_lengths);

// As Reader::read_tokens().
std::unique_ptr<PendingRead<Slice>> read_delimited(const ArrayReader& reader, Store& store,
                                                   const ChunkCache& cache,
                                                   const SliceRequest& request,
                                                   Workspace& workspace);

}  // namespace tokenlane
