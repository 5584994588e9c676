#include "formats/flat/npy.h"

#include <charconv>
#include <string_view>

#include "catalog/file_bytes.h"
#include "formats/arrays/stored_values.h"

namespace tokenlane {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// That of an array of integers has 128 bytes. NumPy itself reads none of more than 10,000.
constexpr int64_t kLongestHeader = 10 * kKiB;

// The header is a Python dict. This gives it from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key, const FileInfo& file) {
  const size_t at = header.find(text('\'', key, "':"));
  const size_t value =
      at == std::string_view::npos ? at : header.find_first_not_of(' ', at + key.size() + 3);
  if (value == std::string_view::npos) throw damaged(file, "its header has no ", key);
  return header.substr(value);
}

// From a description such as '<u2'.
Leaf parse_type(std::string_view value, const FileInfo& file) {
  const std::string_view name = value.substr(1, value.find('\'', 1) - 1);
  const auto refuse = [&](const auto&... words) {
    return DataError(text(file.path, ": holds ", words...));
  };
  if (name == "|b1") return list_of(1, true);
  if (name == "<f2" || name == "<f4" || name == "<f8") return list_of_floats(8 * (name[2] - '0'));
  if (value.front() == '\'' && name.size() == 3 && (name[1] == 'u' || name[1] == 'i') &&
      std::string_view("1248").find(name[2]) != std::string_view::npos) {
    if (name[0] == '>') throw refuse("big-endian integers. Save them as little-endian ones.");
    return list_of(8 * (name[2] - '0'), name[1] == 'u');
  }
  throw refuse(value.front() == '\'' ? name : "records",
               ", not integers. Save one array of token ids, or",
               " leave this file out with a glob.");
}

// From a tuple such as (3, 4) or (12,).
std::vector<int64_t> parse_shape(std::string_view value, const FileInfo& file) {
  std::vector<int64_t> shape;
  std::string_view rest = value.substr(0, value.find(')'));
  for (size_t at = 0; (at = rest.find_first_not_of("(, L")) != std::string_view::npos;) {
    const auto [end, error] =
        std::from_chars(rest.data() + at, rest.data() + rest.size(), shape.emplace_back());
    if (error != std::errc() || !Range{0, kMaxRowGroupValues + 1}.holds(shape.back())) {
      throw damaged(file, "its header has a shape that cannot be");
    }
    rest.remove_prefix(end - rest.data());
  }
  return shape;
}

}  // namespace

std::optional<NpyHeader> read_npy_header(Store& store, const FileInfo& file,
                                         const Workspace& workspace) {
  const std::vector<uint8_t> head = read_head(store, file, kLongestHeader, workspace);
  if (!as_text(head).starts_with(kMagic)) return std::nullopt;
  // The version follows, and then the header's length: in two bytes for version 1, else in four.
  if (head.size() < 12) throw damaged(file, "it is cut short inside its header");
  const int64_t offset = head[6] == 1 ? 10 + load_unaligned<uint16_t>(&head[8])
                                      : 12 + int64_t{load_unaligned<uint32_t>(&head[8])};
  if (offset > std::ssize(head)) throw damaged(file, "it is cut short inside its header");
  const std::string_view header = as_text(head).substr(0, offset);

  NpyHeader npy{parse_type(value_of(header, "descr", file), file), offset,
                parse_shape(value_of(header, "shape", file), file)};
  if (npy.shape.empty() || npy.shape.size() > 2) {
    throw DataError(text(file.path, ": has ", npy.shape.size(),
                         " dimensions. Save one flat array of ids,",
                         " or one with a row for each document."));
  }
  if (npy.shape.size() == 2 && !value_of(header, "fortran_order", file).starts_with("False")) {
    throw DataError(text(file.path, ": is stored by columns. Save np.ascontiguousarray() of it."));
  }
  const Int128 values = Int128{npy.shape.front()} * (npy.shape.size() == 2 ? npy.shape.back() : 1);
  npy.values = static_cast<int64_t>(std::min<Int128>(values, kMaxRowGroupValues + 1));
  return npy;
}

}  // namespace tokenlane
