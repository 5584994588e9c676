// Megatron's bare ids. After a header, its index has each sequence's length, each sequence's first
// byte, and the documents' edges as numbers of sequences. A document may have any number of them.
#include <algorithm>
#include <string_view>

#include "formats/flat/flat_formats.h"
#include "formats/flat/flat_reader.h"
#include "formats/flat/numbers.h"

namespace tokenlane {
namespace {

using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)

constexpr int64_t kHeaderBytes = 34;

enum Partner : uint8_t { kIndex, kLabels, kLabelIndex };

// Where the arrays of an index lie.
struct Arrays {
  int64_t sequences = 0;
  int64_t edges = 0;
  int64_t width = 0;  // Of an id.

  [[nodiscard]] int64_t pointers_offset() const { return kHeaderBytes + (4 * sequences); }
  [[nodiscard]] int64_t edges_offset() const { return kHeaderBytes + (12 * sequences); }
  [[nodiscard]] int64_t end() const { return edges_offset() + (8 * edges); }
  // Some writers of packed sequences leave the table of documents empty.
  [[nodiscard]] bool has_edges() const { return edges > 1; }
  [[nodiscard]] bool fit_in(const FileInfo& index) const {
    return Range{0, index.size / 12}.holds(sequences) && Range{0, index.size / 8}.holds(edges) &&
           Range{1, 9}.holds(width) && end() <= index.size;
  }
};

struct Header {
  Leaf leaf;
  Arrays arrays;
  int64_t tokens = 0;
};

Leaf type_of_code(int code, const FileInfo& index) {
  switch (code) {
    case 1:
      return list_of(8, true);
    case 2:
      return list_of(8, false);
    case 3:
      return list_of(16, false);
    case 4:
      return list_of(32, false);
    case 5:
      return list_of(64, false);
    case 8:
      return list_of(16, true);
    case 6:
    case 7:
      throw DataError(text(
          index.path,
          ": says that its data is floats, not token ids. Write it again with an integer dtype."));
    default:
      throw damaged(index, "it gives its ids the unknown type ", code);
  }
}

// A multimodal index ends with a byte for each sequence, which is 0 for text.
void refuse_other_modes(Store& store, const FileInfo& index, const Arrays& arrays,
                        Workspace& workspace) {
  if (index.size == arrays.end()) return;
  if (index.size != arrays.end() + arrays.sequences)
    throw damaged(index, "it is longer than its header says");
  NumberReader<int8_t> modes(store, index, arrays.end(), {0, arrays.sequences}, workspace);
  for (int64_t sequence = 0; sequence < arrays.sequences; ++sequence) {
    if (modes.next() == 0) continue;
    throw DataError(text(index.path, ": is multimodal, and sequence ", sequence,
                         " is not text. Write the text by itself."));
  }
}

Header read_header(Store& store, const FileInfo& index, Workspace& workspace) {
  const std::vector<uint8_t> head = read_head(store, index, kHeaderBytes, workspace);
  if (as_text(head).starts_with("TNTIDX")) {
    throw DataError(text(index.path,
                         ": has Megatron's older layout, TNTIDX, of the lazy and cached datasets.",
                         " Preprocess the text again with --dataset-impl mmap."));
  }
  if (std::ssize(head) < kHeaderBytes ||
      !as_text(head).starts_with("MMIDIDX\0\0\1\0\0\0\0\0\0\0"sv)) {
    throw damaged(index, "it does not start as version 1 of Megatron's index");
  }
  const Leaf leaf = type_of_code(head[17], index);
  const Arrays arrays{load_unaligned<int64_t>(&head[18]), load_unaligned<int64_t>(&head[26]),
                      width_of(leaf)};
  if (!arrays.fit_in(index)) {
    throw DataError(text(index.path, ": is cut short: its ", index.size, " bytes cannot hold the ",
                         arrays.sequences, " sequences of its header. Copy it again."));
  }
  refuse_other_modes(store, index, arrays, workspace);
  if (arrays.sequences == 0) return {leaf, arrays};
  const Range last{arrays.sequences - 1, arrays.sequences};
  const int32_t length = NumberReader<int32_t>(store, index, kHeaderBytes, last, workspace).next();
  const int64_t pointer =
      NumberReader<int64_t>(store, index, arrays.pointers_offset(), last, workspace).next();
  if (length < 0 || pointer < 0 || pointer / arrays.width > kMaxRowGroupValues) {
    throw damaged(index, "its last sequence lies where none can");
  }
  return {leaf, arrays, (pointer / arrays.width) + length};
}

class MegatronReader final : public FlatReader {
 public:
  using FlatReader::FlatReader;

 private:
  FlatLayout describe(Store& store, const ListedFile& file, Workspace& workspace) const override {
    const auto [leaf, arrays, tokens] = read_header(store, file.partners[kIndex], workspace);
    FlatLayout layout{.writer = format().name,
                      .ids = {leaf},
                      .tokens = tokens,
                      .rows = arrays.has_edges() ? arrays.edges - 1 : arrays.sequences,
                      .notes = {{arrays.sequences, arrays.edges, arrays.width}}};
    if (file.partners.size() > kLabels) {
      const Header labels = read_header(store, file.partners[kLabelIndex], workspace);
      if (labels.tokens != tokens || labels.arrays.sequences != arrays.sequences) {
        throw damaged(file.partners[kLabelIndex], "it does not have one label for each token of ",
                      file.info.path);
      }
      layout.aligned.emplace("labels", FlatArray{.leaf = labels.leaf, .partner = kLabels});
    }
    return layout;
  }

  void scan_boundaries(Store& store, const StoredRows& wanted, Workspace& workspace,
                       const OnLengths& on_lengths) const override {
    const FileInfo& index = wanted.file.partners[kIndex];
    const Note note = wanted.note(0);
    const Arrays arrays{note[0], note[1], note[2]};
    if (!arrays.fit_in(index)) throw damaged(index, "it is not the file that was indexed");
    const Range rows = wanted.rows;
    NumberReader<int64_t> edges(store, index, arrays.edges_offset(), {rows.begin, rows.end + 1},
                                workspace);
    const auto edge_before = [&](int64_t row) { return arrays.has_edges() ? edges.next() : row; };

    int64_t sequence = edge_before(rows.begin);
    const Range sequences{sequence, last_edge(store, index, arrays, rows.end, workspace)};
    if (!Range{0, arrays.sequences}.covers(sequences))
      throw damaged(index, "its documents name sequences that it lacks");
    NumberReader<int32_t> lengths(store, index, kHeaderBytes, sequences, workspace);
    NumberReader<int64_t> pointers(store, index, arrays.pointers_offset(), sequences, workspace);
    int64_t token = wanted.first_token;
    give_lengths(rows, on_lengths, [&](int64_t row) {
      const int64_t first_token = token;
      const int64_t edge = edge_before(row + 1);
      if (edge < sequence || edge > sequences.end)
        throw damaged(index, "document ", row, " ends where none can");
      for (; sequence < edge; ++sequence) {
        const int32_t length = lengths.next();
        // Pointers are checked when tokens are read. Opening skips them: they are 40% of the file.
        if (length < 0 || token > kMaxRowGroupValues ||
            (!wanted.is_first_scan && pointers.next() != token * arrays.width)) {
          throw damaged(index, "sequence ", sequence, " does not follow the one before it");
        }
        token += length;
      }
      return token - first_token;
    });
  }

  static int64_t last_edge(Store& store, const FileInfo& index, const Arrays& arrays, int64_t row,
                           Workspace& workspace) {
    if (!arrays.has_edges()) return row;
    return NumberReader<int64_t>(store, index, arrays.edges_offset(), {row, row + 1}, workspace)
        .next();
  }
};

}  // namespace

std::unique_ptr<Reader> make_megatron_reader() {
  return std::make_unique<MegatronReader>(Format{
      .name = "Megatron", .suffixes = {".bin"}, .partners = {".idx"}, .required_partners = 1});
}

std::unique_ptr<Reader> make_neox_reader() {
  return std::make_unique<MegatronReader>(
      Format{.name = "GPT-NeoX",
             .suffixes = {"_document.bin"},
             .partners = {"_document.idx", "_label_document.bin", "_label_document.idx"},
             .required_partners = 3});
}

}  // namespace tokenlane
