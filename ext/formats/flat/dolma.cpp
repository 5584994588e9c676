// Dolma's bare ids, which are named .npy but mostly have no header. The partner is gzipped CSV
// whose lines begin with each document's start and end. That cannot be read by range, so the index
// keeps the lengths, at two bytes each.
#include <arrow/buffer.h>
#include <arrow/io/compressed.h>
#include <arrow/io/memory.h>
#include <arrow/util/compression.h>

#include <algorithm>
#include <array>
#include <limits>

#include "formats/flat/flat_formats.h"
#include "formats/flat/flat_reader.h"
#include "formats/flat/npy.h"
#include "formats/flat/numbers.h"

namespace tokenlane {
namespace {

// A kept length that stands for a larger one, which a note gives as {row, length}.
constexpr uint16_t kLong = std::numeric_limits<uint16_t>::max();

// Is shown the CSV's characters, and adds each line's document to a layout.
class SpanParser {
 public:
  SpanParser(const FileInfo& file, FlatLayout& layout) : file_(file), layout_(layout) {}

  void add(char character) {
    if (field_ >= span_.size()) {  // The id and the source, which may be quoted.
      if (character == '"') quoted_ = !quoted_;
      if (character == '\n' && !quoted_) end_line();
    } else if (character >= '0' && character <= '9' && span_[field_] <= kMaxRowGroupValues) {
      span_[field_] = (10 * span_[field_]) + (character - '0');
      has_digits_ = true;
    } else if (has_digits_ && (character == ',' || field_ == 1)) {
      ++field_;
      has_digits_ = false;
      if (character == '\n') end_line();
    } else if (field_ > 0 || has_digits_ || (character != '\n' && character != '\r')) {
      throw damaged(file_, "the line of document ", rows(),
                    " does not begin with a start and an end");
    }
  }

  void finish() {
    add('\n');
    if (quoted_) throw damaged(file_, "it ends inside quotes");
    layout_.rows = rows();
    layout_.kept_lengths.shrink_to_fit();
  }

 private:
  [[nodiscard]] int64_t rows() const { return std::ssize(layout_.kept_lengths); }

  void end_line() {
    const auto [start, end] = std::exchange(span_, {});
    if (start != layout_.tokens || end < start) {
      throw damaged(file_, "document ", rows(), " runs from token ", start, " to ", end,
                    ", and the one before it ends at ", layout_.tokens);
    }
    if (end - start >= kLong) layout_.notes.push_back({rows(), end - start});
    layout_.kept_lengths.push_back(static_cast<uint16_t>(std::min<int64_t>(end - start, kLong)));
    layout_.tokens = end;
    field_ = 0;
  }

  const FileInfo& file_;
  FlatLayout& layout_;
  std::array<int64_t, 2> span_{};
  size_t field_ = 0;
  bool has_digits_ = false;
  bool quoted_ = false;
};

void read_spans(Store& store, const FileInfo& file, FlatLayout& layout,
                const Workspace& workspace) {
  const auto or_damaged = [&](auto&& result) {
    if (!result.ok()) throw damaged(file, "it cannot be decompressed: ", result.status().message());
    return result.MoveValueUnsafe();
  };
  const auto codec = or_damaged(arrow::util::Codec::Create(arrow::Compression::GZIP));
  const auto stored = arrow::Buffer::FromVector(read_head(store, file, file.size, workspace));
  const auto csv = or_damaged(arrow::io::CompressedInputStream::Make(
      codec.get(), std::make_shared<arrow::io::BufferReader>(stored)));
  SpanParser parser(file, layout);
  std::vector<char> text(64 * kKiB);
  while (const int64_t count = or_damaged(csv->Read(std::ssize(text), text.data()))) {
    if (workspace.stop.stop_requested()) throw Cancelled();
    for (const char character : std::span(text).first(count)) parser.add(character);
  }
  parser.finish();
}

// Dolma's writer leaves a file of zeros if it was given no document.
bool starts_with_zeros(Store& store, const FileInfo& file, const Workspace& workspace) {
  return std::ranges::all_of(read_head(store, file, 64 * kKiB, workspace),
                             [](uint8_t byte) { return byte == 0; });
}

class DolmaReader final : public FlatReader {
 public:
  DolmaReader()
      : FlatReader({.name = "Dolma",
                    .suffixes = {".npy"},
                    .partners = {".csv.gz"},
                    .required_partners = 1}) {}

 private:
  FlatLayout describe(Store& store, const ListedFile& file, Workspace& workspace) const override {
    const FileInfo& partner = file.partners.front();
    FlatLayout layout{.writer = "Dolma"};
    read_spans(store, partner, layout, workspace);
    if (layout.rows == 0) {
      layout.is_unused = starts_with_zeros(store, file.info, workspace);
      if (layout.is_unused) return layout;
      throw damaged(partner, "it lists no document, and ", file.info.path, " has tokens");
    }
    const auto npy = read_npy_header(store, file.info, workspace);
    layout.ids =
        npy ? FlatArray{npy->leaf, npy->offset} : array_by_size(file, layout.tokens, partner);
    return layout;
  }

  void scan_boundaries(Store& /*store*/, const StoredRows& wanted, Workspace& /*workspace*/,
                       const OnLengths& on_lengths) const override {
    const std::vector<uint16_t>& kept = wanted.file.kept_lengths;
    give_lengths(wanted.rows.within({0, std::ssize(kept)}), on_lengths,
                 [&](int64_t row) -> int64_t {
                   if (kept[row] != kLong) return kept[row];
                   const auto note = std::ranges::lower_bound(wanted.notes, Note{row});
                   return wanted.note(note - wanted.notes.begin())[1];
                 });
  }
};

}  // namespace

std::unique_ptr<Reader> make_dolma_reader() { return std::make_unique<DolmaReader>(); }

}  // namespace tokenlane
