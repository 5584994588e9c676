// A sidecar whose checksums are right, whatever it says, and then the index that it gives.
#include "catalog/sidecar.h"

#include "fuzz/sidecar_sample.h"
#include "fuzz/streams.h"
#include "fuzz/target.h"
#include "support/hash.h"

namespace tokenlane::kit {
namespace {

FileBytes with_right_checksums(FileBytes sidecar) {
  constexpr size_t kPreamble = 16;
  constexpr size_t kFrame = 16;
  uint64_t hash = 0;
  for (size_t at = kPreamble; at + kFrame <= sidecar.size();) {
    const auto size = load_unaligned<uint64_t>(&sidecar[at]);
    if (size > sidecar.size() - at - kFrame) break;
    hash = hash_bytes(Bytes(sidecar).subspan(at + kFrame, size), hash);
    std::memcpy(&sidecar[at + 8], &hash, sizeof(hash));
    at += kFrame + size;
  }
  return sidecar;
}

void check(FileBytes bytes) try {
  static const auto kData = SidecarSample().store;
  MemoryStore sidecar(with_right_checksums(std::move(bytes)));
  const Index index = load_sidecar(sidecar, sidecar.info(), {});
  if (is_small(index)) stream_every_way(kData, index);
} catch (const DataError&) {
  return;
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check({data, data + size});
  return 0;
}
