// Megatron's bare ids. After a header, its index has each sequence's length, each sequence's first
// byte, and the documents' edges as numbers of sequences. A document may have any number of them.
// fairseq, whose format it was first, has neither the edges nor their count.
#include <algorithm>
#include <string_view>

#include "formats/flat/flat_formats.h"
#include "formats/flat/flat_reader.h"
#include "formats/flat/further_files.h"
#include "formats/flat/numbers.h"

namespace tokenlane {
namespace {

using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)

constexpr int64_t kHeaderBytes = 34;
constexpr int64_t kFairseqHeaderBytes = 26;

enum Partner : uint8_t { kIndex, kChatLabels, kChatLabelIndex };

// Where the arrays of an index lie.
struct Arrays {
  int64_t sequences = 0;
  int64_t edges = 0;
  int64_t width = 0;  // Of an id.
  bool is_fairseqs = false;

  [[nodiscard]] int64_t lengths_offset() const {
    return is_fairseqs ? kFairseqHeaderBytes : kHeaderBytes;
  }
  [[nodiscard]] int64_t pointers_offset() const { return lengths_offset() + (4 * sequences); }
  [[nodiscard]] int64_t edges_offset() const { return lengths_offset() + (12 * sequences); }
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

// For an index that may well be sound.
DataError of_a_fork(const FileInfo& index, const auto&... sign) {
  return DataError{text(index.path, ": is not an index as Megatron or fairseq writes it: ", sign...,
                        ". If another tool wrote it, write the data again with Megatron's, or move",
                        " this file away and give the .bin with dtype= and ends_with=. Otherwise",
                        " restore it.")};
}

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
    case 9:  // This and the next are fairseq's and PaddleNLP's.
      return list_of(32, true);
    case 10:
      return list_of(64, true);
    case 6:
    case 7:
      throw DataError(text(
          index.path,
          ": says that its data is floats, not token ids. Write it again with an integer dtype."));
    default:
      throw of_a_fork(index, "it gives its ids the unknown type ", code);
  }
}

// A multimodal index ends with a byte for each sequence, which is 0 for text.
void refuse_other_modes(Store& store, const FileInfo& index, const Arrays& arrays,
                        Workspace& workspace) {
  if (index.size == arrays.end()) return;
  if (index.size != arrays.end() + arrays.sequences)
    throw of_a_fork(index, "it is longer than its header says");
  NumberReader<int8_t> modes(store, index, arrays.end(), {0, arrays.sequences}, workspace);
  for (int64_t sequence = 0; sequence < arrays.sequences; ++sequence) {
    if (modes.next() == 0) continue;
    throw DataError(text(index.path, ": is multimodal, and sequence ", sequence,
                         " is not text. Write the text by itself."));
  }
}

// Megatron's own GPTDataset never looks at the edges, so many scripts write any.
bool edges_span_sequences(Store& store, const FileInfo& index, const Arrays& arrays,
                          Workspace& workspace) {
  const auto edge = [&](int64_t at) {
    return NumberReader<int64_t>(store, index, arrays.edges_offset(), {at, at + 1}, workspace)
        .next();
  };
  return arrays.has_edges() && edge(0) == 0 && edge(arrays.edges - 1) == arrays.sequences;
}

Header read_header(Store& store, const FileInfo& index, Workspace& workspace) {
  std::vector<uint8_t> head = read_head(store, index, kHeaderBytes, workspace);
  if (as_text(head).starts_with("TNTIDX")) {
    throw DataError(text(index.path,
                         ": has Megatron's older layout, TNTIDX, of the lazy and cached datasets.",
                         " Preprocess the text again with --dataset-impl mmap."));
  }
  head.resize(kHeaderBytes);  // One that is cut short then fails a check below.
  if (!as_text(head).starts_with("MMIDIDX\0\0"sv)) throw of_a_fork(index, "it lacks MMIDIDX");
  if (const auto version = load_unaligned<uint64_t>(&head[9]); version != 1)
    throw of_a_fork(index, "its version is ", version);
  const Leaf leaf = type_of_code(head[17], index);
  const auto sequences = load_unaligned<int64_t>(&head[18]);
  const bool is_fairseqs = index.size == kFairseqHeaderBytes + (12 * Int128{sequences});
  Arrays arrays{sequences, is_fairseqs ? 0 : load_unaligned<int64_t>(&head[26]), width_of(leaf),
                is_fairseqs};
  if (!arrays.fit_in(index)) {
    throw DataError(text(index.path, ": is cut short: its ", index.size, " bytes cannot hold the ",
                         arrays.sequences, " sequences of its header. Copy it again."));
  }
  refuse_other_modes(store, index, arrays, workspace);
  if (arrays.sequences == 0) return {leaf, arrays};
  if (!edges_span_sequences(store, index, arrays, workspace)) arrays.edges = 0;
  const Range last{arrays.sequences - 1, arrays.sequences};
  const int32_t length =
      NumberReader<int32_t>(store, index, arrays.lengths_offset(), last, workspace).next();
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
    FlatLayout layout{
        .writer = format().name,
        .ids = {leaf},
        .tokens = tokens,
        .rows = arrays.has_edges() ? arrays.edges - 1 : arrays.sequences,
        .notes = {{arrays.sequences, arrays.edges, arrays.width, arrays.is_fairseqs ? 1 : 0}}};
    const auto add_labels = [&](int64_t values, int64_t index) {
      const Header labels = read_header(store, file.partners[index], workspace);
      if (labels.tokens == layout.tokens && labels.arrays.sequences == layout.notes[0][0])
        layout.aligned.emplace("labels", FlatArray{.leaf = labels.leaf, .partner = values});
    };
    if (format().partners.size() > kChatLabels) {
      add_labels(kChatLabels, kChatLabelIndex);
      if (layout.aligned.empty()) {
        throw damaged(file.partners[kChatLabelIndex],
                      "it does not have one label for each token of ", file.info.path);
      }
    } else if (number_of(file, kLabels) >= 0 && number_of(file, kLabelIndex) >= 0) {
      // With other counts, the pair is the text of a JSON key that is named "label".
      add_labels(number_of(file, kLabels), number_of(file, kLabelIndex));
    }
    return layout;
  }

  void scan_boundaries(Store& store, const StoredRows& wanted, Workspace& workspace,
                       const OnLengths& on_lengths) const override {
    const FileInfo& index = wanted.file.partners[kIndex];
    const Note note = wanted.note(0);
    const Arrays arrays{note[0], note[1], note[2], note[3] != 0};
    if (!arrays.fit_in(index)) throw damaged(index, "it is not the file that was indexed");
    const Range rows = wanted.rows;
    NumberReader<int64_t> edges(store, index, arrays.edges_offset(), {rows.begin, rows.end + 1},
                                workspace);
    const auto edge_before = [&](int64_t row) { return arrays.has_edges() ? edges.next() : row; };

    int64_t sequence = edge_before(rows.begin);
    const Range sequences{sequence, last_edge(store, index, arrays, rows.end, workspace)};
    if (!Range{0, arrays.sequences}.covers(sequences))
      throw damaged(index, "its documents name sequences that it lacks");
    NumberReader<int32_t> lengths(store, index, arrays.lengths_offset(), sequences, workspace);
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
