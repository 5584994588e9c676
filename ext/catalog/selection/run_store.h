// Where a source's selection is read from, for as long as a run needs it.
#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "catalog/reader.h"

namespace tokenlane {

// The encoded runs of a source's files, one file's after another's, from `offset` of a file on.
// A local file is kept open, so that a run outlives a cache that is cleared or an index that is
// saved again. Any thread may read.
class RunStore {
 public:
  // If `held` is not empty it has all the bytes, and `file` is only for messages.
  RunStore(FileInfo file, int64_t offset, std::vector<uint8_t> held);

  [[nodiscard]] const std::string& path() const { return file_.path; }

  // The bytes may be another selection's by now, which their checksums tell. Throws Malformed if
  // they are gone.
  [[nodiscard]] std::vector<uint8_t> read(Store& store, Range range,
                                          const std::stop_token& stop) const;

 private:
  FileInfo file_;
  int64_t offset_;
  std::vector<uint8_t> held_;
  std::unique_ptr<FILE, int (*)(FILE*)> open_{nullptr, std::fclose};
};

}  // namespace tokenlane
