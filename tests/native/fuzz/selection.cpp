// A selection whose checksums are right, whatever it says, and then the file as it leaves it.
#include "catalog/selection/view.h"
#include "fuzz/sidecar_sample.h"
#include "fuzz/streams.h"
#include "fuzz/target.h"

namespace tokenlane::kit {
namespace {

// The input is two sections, and then their runs.
void check(Bytes bytes) try {
  static const auto kData = SidecarSample().store;
  static const Index kStored = index_of(*kData, {}, kWithLabels);
  ByteReader reader(bytes);
  ChosenFile chosen{.tag = "none"};
  for (int i = 0; i < 2; ++i) {
    chosen.sections.push_back(load_unaligned<Section>(reader.take(sizeof(Section)).data()));
  }
  const Bytes runs = reader.rest();
  int64_t begin = 0;
  for (Section& section : chosen.sections) {
    if (section.bytes_end < begin || section.bytes_end > std::ssize(runs)) break;
    section.hash = hash_runs(runs.subspan(begin, section.bytes_end - begin));
    begin = section.bytes_end;
  }
  if (runs.empty()) return;
  chosen.runs = std::make_shared<RunStore>(FileInfo{}, 0, std::vector(runs.begin(), runs.end()));
  stream_every_way(kData, {kStored.columns, {view_of(kStored.files[0], std::move(chosen))}});
} catch (const DataError&) {
  return;
} catch (const Malformed&) {
  return;
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check({data, size});
  return 0;
}
