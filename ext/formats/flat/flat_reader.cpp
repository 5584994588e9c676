#include "formats/flat/flat_reader.h"

#include <algorithm>

#include "formats/arrays/stored_values.h"
#include "formats/flat/delimited.h"
#include "formats/flat/further_files.h"
#include "formats/flat/npy.h"
#include "formats/flat/numbers.h"

namespace tokenlane {
namespace {

// A column's first note says which file holds its values. The layout's notes follow.
const FileInfo& file_of(const ListedFile& file, int64_t partner) {
  return partner < 0 ? file.info : file.partners[partner];
}

// The files that the same array goes on in.
std::span<const FileInfo> pieces_after(const ListedFile& file, int64_t partner) {
  return partner < 0 ? later_pieces(file) : std::span<const FileInfo>();
}

bool is_delimited(const ChunkRef& chunk) { return chunk.chunk().is(Chunk::kDelimited); }

void check_size(const ListedFile& listed, const FlatArray& array, int64_t tokens) {
  const FileInfo& file = file_of(listed, array.partner);
  if (tokens > kMaxRowGroupValues) throw too_large_for_a_row_group(file);
  const int64_t expected = array.offset + (tokens * width_of(array.leaf));
  int64_t size = file.size;
  for (const FileInfo& piece : pieces_after(listed, array.partner)) size += piece.size;
  if (size == expected) return;
  throw DataError(text(file.path, size == file.size ? ": has " : ": with its other pieces it has ",
                       size, " bytes, but ", tokens, " values of ", type_name(array.leaf),
                       " would make ", expected, ". It is ",
                       size < expected ? "cut short" : "too long",
                       ", or does not belong with the files beside it. Copy them again",
                       listed.hints.bits == 0 ? "." : ", or check dtype."));
}

// NumPy's labels that are not one for each token are something else, such as the rows' classes.
void add_further_arrays(Store& store, const ListedFile& file, FlatLayout& layout,
                        const Workspace& workspace) {
  if (const int64_t mask = number_of(file, kMask); mask >= 0) {
    const auto npy = read_npy_header(store, file.partners[mask], workspace);
    layout.aligned.emplace("loss_mask", npy ? FlatArray{npy->leaf, npy->offset, mask}
                                            : FlatArray{list_of(1, true), 0, mask});
  }
  if (const int64_t labels = number_of(file, kLabels); labels >= 0) {
    const auto npy = read_npy_header(store, file.partners[labels], workspace);
    if (npy && npy->values == layout.tokens)
      layout.aligned.emplace("labels", FlatArray{npy->leaf, npy->offset, labels});
  }
}

const FlatArray& array_for(const ListedFile& file, const FlatLayout& layout,
                           const WantedColumn& wanted) {
  const auto found = layout.aligned.find(wanted.name);
  if (found != layout.aligned.end()) return found->second;
  if (wanted.role == Role::kTokens)
    return layout.ids;  // They have no name, so any name means them.
  std::string others;
  for (const auto& [name, array] : layout.aligned) others += text(" and \"", name, '"');
  throw DataError(text(file.info.path, ": column \"", wanted.name,
                       "\" is missing: it has only its tokens", others,
                       ". Every file of every source needs each of extra_columns."));
}

// Ids that are read at half their width are all valid, but every second one is nearly 0.
bool look_halved(const Buffer& ids, const Leaf& leaf) {
  constexpr int64_t kLargestHighHalf = 3;
  const int64_t pairs = ids.size() / width_of(leaf) / 2;
  int64_t large_lows = 0;
  for (int64_t i = 0; i < pairs; ++i) {
    if (value_at(ids, leaf, (2 * i) + 1) > kLargestHighHalf) return false;
    large_lows += value_at(ids, leaf, 2 * i) > kLargestHighHalf ? 1 : 0;
  }
  return 2 * large_lows >= pairs;
}

// Read at twice their width, most ids are beyond any vocabulary.
bool look_doubled(const Buffer& ids, const Leaf& leaf) {
  constexpr int64_t kLargestVocabulary = int64_t{1} << 21;
  const int64_t count = ids.size() / width_of(leaf);
  int64_t large = 0;
  for (int64_t i = 0; i < count; ++i) large += value_at(ids, leaf, i) >= kLargestVocabulary ? 1 : 0;
  return 2 * large > count;
}

void check_width(const IndexedFile& file, const FlatLayout& layout, const Buffer& first_ids) {
  constexpr int64_t kFewestIds = 128;
  const Leaf& leaf = layout.ids.leaf;
  const bool is_given = file.hints.bits != 0;
  if (first_ids.size() < kFewestIds * width_of(leaf)) return;
  const auto refuse = [&](const char* sign, const std::string& cure) {
    return DataError(text(file.info.path, ": read as ", type_name(leaf), ", ", sign, ". ", cure));
  };
  const auto try_bits = [](int bits) {
    return text("Give dtype=\"uint", bits, "\", or whichever it was written with.");
  };
  if (look_halved(first_ids, leaf)) {
    throw refuse("every second id is nearly 0, so they are wider",
                 is_given ? try_bits(2 * leaf.bits) : "It seems cut in half: copy it again.");
  }
  const bool size_confirms_dtype = is_given && layout.rows;
  if (!size_confirms_dtype && look_doubled(first_ids, leaf)) {
    throw refuse("most ids are in the millions, so they seem narrower",
                 is_given ? try_bits(leaf.bits / 2) + " If they are right, save them with np.save."
                          : "Its list of documents seems cut in half: copy that again. If the ids "
                            "are right, give dtype=.");
  }
}

}  // namespace

IndexedFile FlatReader::index(Store& store, const ListedFile& listed,
                              const std::vector<WantedColumn>& columns,
                              Workspace& workspace) const {
  IndexedFile file = begin_index(store, listed, columns, workspace);
  FlatLayout layout = describe(store, listed, workspace);
  if (const Leaf& ids = layout.ids.leaf; ids.is_float != 0 || ids.bits == 1) {
    throw DataError(text(listed.info.path, ": holds ", ids.bits == 1 ? "booleans" : "floats",
                         ", not integers. Cast them, or leave this file out with a glob."));
  }
  add_further_arrays(store, listed, layout, workspace);
  if (const auto given = given_type(listed);
      given && layout.tokens > 0 && type_name(*given) != type_name(layout.ids.leaf)) {
    throw ConfigError(
        text(listed.info.path, ": holds ", type_name(layout.ids.leaf), ", and dtype is ",
             type_name(*given),
             ". If it is not tokens, leave it out with a glob; if it is, leave dtype out."));
  }
  file.writer = layout.writer;
  file.tokenizer = layout.tokenizer;
  file.default_column = "input_ids";
  file.list_columns = {file.default_column};
  for (const auto& [name, array] : layout.aligned) file.list_columns.push_back(name);
  if (layout.tokens == 0 && layout.rows.value_or(0) == 0) {
    if (!layout.is_unused) check_size(listed, layout.ids, 0);
    return file;
  }

  for (const WantedColumn& wanted : columns) {
    const FlatArray& array = array_for(listed, layout, wanted);
    check_size(listed, array, layout.tokens);
    Column& column =
        file.columns.emplace_back(wanted.name.empty() ? file.default_column : wanted.name,
                                  text("list<item: ", type_name(array.leaf), ">"), array.leaf);
    column.leaf.role = wanted.role;
    column.chunks.push_back({.offset = array.offset,
                             .stored_bytes = layout.tokens * width_of(array.leaf),
                             .tokens = layout.tokens});
    column.notes.push_back({array.partner});
    column.notes.insert(column.notes.end(), layout.notes.begin(), layout.notes.end());
  }
  file.kept_lengths = std::move(layout.kept_lengths);
  for (int32_t column = 1; column < std::ssize(columns); ++column)
    sample(store, file, column, workspace);
  const Buffer first_ids = sample(store, file, 0, workspace);
  if (layout.ids.is_width_guessed) check_width(file, layout, first_ids);

  if (!layout.rows && has_delimiter(listed.hints)) {
    estimate_documents(file, first_ids);
  } else {
    count_rows(store, file, layout, workspace);
  }
  file.rows = file.columns.front().chunks.front().rows;
  return file;
}

void FlatReader::count_rows(Store& store, IndexedFile& file, const FlatLayout& layout,
                            Workspace& workspace) const {
  RowCounter counter(file.info);
  if (layout.rows) {
    if (*layout.rows > kMaxRowGroupRows) throw too_large_for_a_row_group(file.info);
    scan_boundaries(store, {file, layout.notes, {0, *layout.rows}, 0, true}, workspace,
                    [&](std::span<const int64_t> lengths) { counter.add(lengths); });
  } else {
    counter.add({&layout.tokens, 1});
  }
  if (counter.reached().tokens != layout.tokens) {
    throw damaged(file.partners.empty() ? file.info : file.partners.front(), "its documents have ",
                  counter.reached().tokens, " tokens, and the data has ", layout.tokens);
  }
  for (Column& column : file.columns) {
    RowCounter(counter).finish(column);
    if (!layout.rows) column.chunks.front().flags |= Chunk::kOneDocument;
  }
}

uint64_t FlatReader::hash_content(Store& store, const ListedFile& file,
                                  Workspace& workspace) const {
  ListedFile hashed = file;
  hashed.partners.resize(format().partners.size());
  std::ranges::copy(later_pieces(file), std::back_inserter(hashed.partners));
  return ArrayReader::hash_content(store, hashed, workspace);
}

bool FlatReader::is_sound(const Column& column, const IndexedFile& file) const {
  const auto has_size = [](const FileInfo& piece) { return piece.size >= 0; };
  return ArrayReader::is_sound(column, file) && !column.notes.empty() && has_size(file.info) &&
         std::ranges::all_of(later_pieces(file), has_size) &&
         column.notes.front()[0] < std::ssize(file.partners) &&
         column.chunks.front().stored_bytes ==
             column.chunks.front().tokens * width_of(column.leaf) &&
         (!column.chunks.front().is(Chunk::kDelimited) || file.columns.size() == 1);
}

void FlatReader::scan_rows(Store& store, ChunkRef chunk, const SeekPoint& from, int64_t end_row,
                           Workspace& workspace, const OnLengths& on_lengths) const {
  if (chunk.chunk().is(Chunk::kOneDocument)) {
    on_lengths({&chunk.chunk().tokens, 1});
    return;
  }
  const auto notes = std::span(chunk.column().notes).subspan(1);
  scan_boundaries(store, {*chunk.file, notes, {from.rows, end_row}, from.tokens, false}, workspace,
                  on_lengths);
}

void FlatReader::read_values(Store& store, ChunkRef chunk, int64_t first, std::span<uint8_t> into,
                             Workspace& workspace) const {
  const Column& column = chunk.column();
  const int64_t partner = column.notes.front()[0];
  const FileInfo* file = &file_of(*chunk.file, partner);
  int64_t offset = chunk.chunk().offset + (first * width_of(column.leaf));
  for (const FileInfo& next : pieces_after(*chunk.file, partner)) {
    const int64_t here = std::min(file->size - offset, std::ssize(into));
    if (here == std::ssize(into)) break;
    if (here > 0) {
      read_into(store, *file, offset, into.first(here), workspace);
      into = into.subspan(here);
    }
    offset = std::max<int64_t>(offset - file->size, 0);
    file = &next;
  }
  read_into(store, *file, offset, into, workspace);
}

SeekTable FlatReader::build_seek_table(Store& store, ChunkRef chunk, Workspace& workspace) const {
  if (!is_delimited(chunk)) return ArrayReader::build_seek_table(store, chunk, workspace);
  return scan_delimited(*this, store, chunk, workspace,
                        [](std::span<const int64_t> /*lengths*/) {});
}

void FlatReader::scan_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                              const OnLengths& on_lengths) const {
  if (is_delimited(chunk)) {
    scan_delimited(*this, store, chunk, workspace, on_lengths);
  } else {
    ArrayReader::scan_lengths(store, chunk, workspace, on_lengths);
  }
}

std::vector<int64_t> FlatReader::document_lengths(Store& store, ChunkRef chunk, Range documents,
                                                  Workspace& workspace) const {
  if (!is_delimited(chunk))
    return ArrayReader::document_lengths(store, chunk, documents, workspace);
  const Pieces pieces =
      read_slice(store, ChunkCache(), {chunk, Axis::kDocuments, documents}, workspace).pieces;
  std::vector<int64_t> lengths(pieces.size());
  for (int64_t i = 0; i < pieces.size(); ++i) lengths[i] = pieces[i].tokens;
  return lengths;
}

std::unique_ptr<PendingRead<Slice>> FlatReader::read_tokens(Store& store, const ChunkCache& cache,
                                                            const SliceRequest& request,
                                                            Workspace& workspace) const {
  return is_delimited(request.chunk) ? read_delimited(*this, store, cache, request, workspace)
                                     : ArrayReader::read_tokens(store, cache, request, workspace);
}

std::optional<Leaf> FlatReader::given_type(const ListedFile& file) {
  if (file.hints.bits == 0) return std::nullopt;
  return list_of(file.hints.bits, file.hints.is_unsigned != 0);
}

FlatArray FlatReader::array_by_size(const ListedFile& file, int64_t tokens,
                                    const FileInfo& partner) {
  const int64_t size = file.info.size;
  if (const std::optional<Leaf> given = given_type(file))
    return {.leaf = *given, .is_width_guessed = true};
  if (size == 0 && tokens == 0) return {list_of(16, true)};
  const int64_t width = tokens > 0 && size % tokens == 0 ? size / tokens : 0;
  // One byte an id is more likely a file that lost its second half.
  if (width == 2 || width == 4 || width == 8)
    return {.leaf = list_of(static_cast<int>(8 * width), true), .is_width_guessed = true};
  throw DataError(
      text(file.info.path, ": has ", size, " bytes for the ", tokens, " tokens that ", partner.path,
           " lists, so the width of an id is unknown. One of the two is cut",
           " short: copy them again.", width == 1 ? " If ids do have one byte, give dtype=." : ""));
}

void FlatReader::scan_ends(Store& store, const FileInfo& ends, int64_t offset,
                           const StoredRows& wanted, Workspace& workspace,
                           const OnLengths& on_lengths) {
  NumberReader<int64_t> numbers(store, ends, offset, wanted.rows, workspace);
  int64_t last = wanted.first_token;
  give_lengths(wanted.rows, on_lengths, [&](int64_t row) {
    const int64_t end = numbers.next();
    if (end < last) throw damaged(ends, "document ", row, " ends before it starts");
    return end - std::exchange(last, end);
  });
}

}  // namespace tokenlane
