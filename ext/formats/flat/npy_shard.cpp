// tokenlane's own npy shards. The partner has where each document starts, and then the end.
#include "formats/flat/flat_formats.h"
#include "formats/flat/flat_reader.h"
#include "formats/flat/npy.h"
#include "formats/flat/numbers.h"

namespace tokenlane {
namespace {

constexpr int64_t kOffsetBytes = 8;

class NpyShardReader final : public FlatReader {
 public:
  NpyShardReader()
      : FlatReader({.name = "npy shard",
                    .suffixes = {".npy"},
                    .partners = {".offsets.npy"},
                    .required_partners = 1}) {}

 private:
  FlatLayout describe(Store& store, const ListedFile& file, Workspace& workspace) const override {
    const FileInfo& partner = file.partners.front();
    const auto ids = read_npy_header(store, file.info, workspace);
    const auto offsets = read_npy_header(store, partner, workspace);
    if (!ids || !offsets) throw damaged(ids ? partner : file.info, "it lacks NumPy's header");
    if (offsets->leaf.bits != 8 * kOffsetBytes || offsets->leaf.is_float != 0 ||
        offsets->values == 0 ||
        NumberReader<int64_t>(store, partner, offsets->offset, {0, 1}, workspace).next() != 0) {
      throw DataError(
          text(partner.path, ": is not a list of 64-bit offsets that starts with 0. Restore it."));
    }
    if (partner.size != offsets->offset + (offsets->values * kOffsetBytes)) {
      throw damaged(partner, "it is cut short, or longer than its header says");
    }
    return {.writer = "tokenlane",
            .ids = {ids->leaf, ids->offset},
            .tokens = ids->values,
            .rows = offsets->values - 1,
            .notes = {{offsets->offset + kOffsetBytes}}};
  }

  void scan_boundaries(Store& store, const StoredRows& wanted, Workspace& workspace,
                       const OnLengths& on_lengths) const override {
    scan_ends(store, wanted.file.partners.front(), wanted.note(0)[0], wanted, workspace,
              on_lengths);
  }
};

}  // namespace

std::unique_ptr<Reader> make_npy_shard_reader() { return std::make_unique<NpyShardReader>(); }

}  // namespace tokenlane
