#include "catalog/file_bytes.h"

namespace tokenlane {
namespace {

DataError cut_short(const FileInfo& file) {
  return DataError{text(file.path, ": is cut short or damaged: its metadata points past its ",
                        file.size, " bytes. Copy it again, or wait for its writer.")};
}

}  // namespace

void read_into(Store& store, const FileInfo& file, int64_t offset, std::span<uint8_t> into,
               const Workspace& workspace) {
  if (offset < 0 || offset > file.size - std::ssize(into)) throw cut_short(file);
  if (into.empty()) return;
  const Stopwatch stopwatch(*workspace.meter, Activity::kRead);
  store.read(file, offset, into, workspace.stop);
}

std::vector<uint8_t> read_range(Store& store, const FileInfo& file, Range range,
                                const Workspace& workspace) {
  if (!Range{0, file.size}.covers(range)) throw cut_short(file);
  std::vector<uint8_t> bytes(range.size());
  read_into(store, file, range.begin, bytes, workspace);
  return bytes;
}

}  // namespace tokenlane
