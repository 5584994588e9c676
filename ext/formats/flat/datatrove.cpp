// datatrove's bare ids. Each partner is optional: the documents' ends, a byte for each token that
// says whether it counts in the loss, and a few lines of text.
#include <charconv>
#include <string_view>

#include "formats/flat/flat_formats.h"
#include "formats/flat/flat_reader.h"
#include "formats/flat/numbers.h"

namespace tokenlane {
namespace {

enum DatatrovePartner : uint8_t { kEnds, kLoss, kMetadata };

struct Metadata {
  std::string tokenizer;
  int64_t width = 0;  // 0 where it is too old to say.
  int64_t tokens = 0;
};

// Its lines are `TOKENIZER|WIDTH`, the count of tokens, and that count rounded.
Metadata read_metadata(Store& store, const FileInfo& file, const Workspace& workspace) {
  const std::vector<uint8_t> bytes = read_head(store, file, 8 * kKiB, workspace);
  const auto number_at = [&](std::string_view from) {
    int64_t number = -1;
    std::from_chars(from.data(), from.data() + from.size(), number);
    if (number < 0) throw damaged(file, "it lacks the width of an id or the count of tokens");
    return number;
  };
  const std::string_view all = as_text(bytes);
  const std::string_view first = all.substr(0, all.find('\n'));
  const size_t bar = first.rfind('|');
  return {.tokenizer = std::string(first.substr(0, std::min(bar, first.find('\r')))),
          .width = bar == std::string_view::npos ? 0 : number_at(first.substr(bar + 1)),
          .tokens = number_at(all.substr(std::min(first.size() + 1, all.size())))};
}

class DatatroveReader final : public FlatReader {
 public:
  DatatroveReader()
      : FlatReader({.name = "datatrove",
                    .suffixes = {".ds"},
                    .partners = {".ds.index", ".ds.loss", ".ds.metadata"}}) {}

 private:
  FlatLayout describe(Store& store, const ListedFile& file, Workspace& workspace) const override {
    const auto has = [&](DatatrovePartner partner) { return !file.partners[partner].path.empty(); };
    FlatLayout layout{.writer = "datatrove"};
    std::optional<Leaf> type;
    if (has(kMetadata)) {
      const Metadata metadata = read_metadata(store, file.partners[kMetadata], workspace);
      layout.tokenizer = metadata.tokenizer;
      layout.tokens = metadata.tokens;
      if (metadata.width != 0 && metadata.width != 2 && metadata.width != 4) {
        throw damaged(file.partners[kMetadata], "it gives ids the unknown width ", metadata.width);
      }
      if (metadata.width != 0 || !has(kEnds)) type = list_of(metadata.width == 4 ? 32 : 16, true);
    }
    if (has(kEnds)) {
      const FileInfo& index = file.partners[kEnds];
      const int64_t rows = index.size / 8;
      const int64_t tokens =
          rows == 0 ? 0
                    : NumberReader<int64_t>(store, index, 0, {rows - 1, rows}, workspace).next();
      if (index.size % 8 != 0 || tokens < 0 || (has(kMetadata) && tokens != layout.tokens)) {
        throw damaged(index, "it is cut short, or does not belong with the files beside it");
      }
      layout.rows = rows;
      layout.tokens = tokens;
    } else if (!has(kMetadata)) {
      type = given_type(file);
      if (!type) {
        throw DataError(
            text(file.info.path, ": has no .ds.index or .ds.metadata beside it, so the width of an",
                 R"( id is unknown. Restore those, or give dtype="uint16" or "uint32".)"));
      }
      layout.tokens = divide_up(file.info.size, width_of(*type));
    }
    layout.ids = type ? FlatArray{.leaf = *type, .is_width_guessed = !has(kMetadata)}
                      : array_by_size(file, layout.tokens, file.partners[kEnds]);
    if (has(kLoss))
      layout.aligned.emplace("loss_mask", FlatArray{.leaf = list_of(1, true), .partner = kLoss});
    return layout;
  }

  void scan_boundaries(Store& store, const StoredRows& wanted, Workspace& workspace,
                       const OnLengths& on_lengths) const override {
    scan_ends(store, wanted.file.partners[kEnds], 0, wanted, workspace, on_lengths);
  }
};

}  // namespace

std::unique_ptr<Reader> make_datatrove_reader() { return std::make_unique<DatatroveReader>(); }

}  // namespace tokenlane
