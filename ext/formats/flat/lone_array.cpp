// An array with no partner. It may have NumPy's header or llm.c's, or none.
#include <array>
#include <string_view>

#include "formats/flat/delimited.h"
#include "formats/flat/flat_formats.h"
#include "formats/flat/flat_reader.h"
#include "formats/flat/npy.h"
#include "formats/flat/numbers.h"

namespace tokenlane {
namespace {

using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)

// With a dtype, any bytes at all would pass for ids.
void refuse_other_kinds(const FileInfo& file, std::string_view head) {
  constexpr auto kCompressed =
      "is compressed as a whole, so it cannot be read in ranges. Decompress it first"sv;
  constexpr std::array<std::array<std::string_view, 2>, 10> kKinds{{
      {"\x1f\x8b\x08", kCompressed},
      {"\x28\xb5\x2f\xfd", kCompressed},
      {"\xfd\x37zXZ", kCompressed},
      {"\x89HDF\r\n", "is an HDF5 file. Save the ids with np.save"},
      {"FEA1", "is version 1 of Feather, which holds no lists. Save the ids as Parquet"},
      {"version https://git-lfs", "is a Git LFS pointer, not the file itself. Run `git lfs pull`"},
      {"PK\x03\x04",
       "is a zip archive, as np.savez and torch.save write. Save the ids with np.save"},
      {"MMIDIDX", "is the index of a Megatron dataset. Name it X.idx, beside its X.bin"},
      {"ARROW1", "is an Arrow file. Name it X.arrow"},
      {"<!DOCTYPE", "is a web page, as a failed download leaves. Download it again"},
  }};
  if (head.empty())
    throw DataError(text(file.path, ": is empty (0 bytes). Copy it again, or remove it."));
  for (const auto& [start, cause] : kKinds) {
    if (head.starts_with(start)) throw DataError(text(file.path, ": ", cause, "."));
  }
}

// llm.c and modded-nanogpt put 256 int32 first: a date as the magic, a version, the count of
// tokens.
std::optional<FlatLayout> llm_c_layout(const FileInfo& file, Bytes head) {
  constexpr int64_t kHeaderBytes = 1024;
  if (head.size() < 16) return std::nullopt;
  const auto [magic, version, tokens, next] = load_unaligned<std::array<uint32_t, 4>>(head.data());
  const bool narrow = magic == 20240520 && version == 1;
  if (narrow || (magic == 20240801 && version == 7)) {
    return FlatLayout{.writer = "llm.c",
                      .ids = {list_of(narrow ? 16 : 32, true), kHeaderBytes},
                      .tokens = tokens};
  }
  if (!Range{20240101, 20260101}.holds(magic) || version > 16) return std::nullopt;
  throw DataError(text(file.path, ": has llm.c's header with magic ", magic, " and version ",
                       version,
                       ", so it is no shard of tokens but a model or a set of questions. Leave it "
                       "out with a glob."));
}

class LoneArrayReader final : public FlatReader {
 public:
  LoneArrayReader()
      : FlatReader({.name = "flat array", .suffixes = {".bin", ".npy", ".raw", ".dat"}}) {}

 private:
  FlatLayout describe(Store& store, const ListedFile& file, Workspace& workspace) const override {
    if (const auto npy = read_npy_header(store, file.info, workspace)) {
      FlatLayout layout{.writer = "NumPy", .ids = {npy->leaf, npy->offset}, .tokens = npy->values};
      if (npy->shape.size() == 2 && npy->values > 0 && !has_delimiter(file.hints)) {
        layout.rows = npy->shape.front();
        layout.notes = {{npy->shape.back()}};
      }
      return layout;
    }
    const std::vector<uint8_t> head = read_head(store, file.info, 32, workspace);
    refuse_other_kinds(file.info, as_text(head));
    if (auto layout = llm_c_layout(file.info, head)) return std::move(*layout);
    const std::optional<Leaf> type = given_type(file);
    if (!type) {
      throw DataError(text(
          file.info.path, ": is not a Parquet file, and has no header or index that says what",
          " it holds. If it is a bare array of ids, give dtype=\"uint16\" or",
          " whichever it was written with. If it had a partner, such as Megatron's .idx or",
          " Dolma's .csv.gz, restore that. If it is text, `tokenlane tokenize` makes ids of it."));
    }
    return {.writer = "bare array",
            .ids = {.leaf = *type, .is_width_guessed = true},
            .tokens = divide_up(file.info.size, width_of(*type))};
  }

  // Only a two-dimensional array has rows.
  void scan_boundaries(Store& /*store*/, const StoredRows& wanted, Workspace& /*workspace*/,
                       const OnLengths& on_lengths) const override {
    const int64_t length = wanted.note(0)[0];
    give_lengths(wanted.rows, on_lengths, [&](int64_t /*row*/) { return length; });
  }
};

}  // namespace

std::unique_ptr<Reader> make_lone_array_reader() { return std::make_unique<LoneArrayReader>(); }

}  // namespace tokenlane
