// A flat file's partners may go on after those of its Format, with files that no ending finds.
// Python's _catalog/members.py lists them in this order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "catalog/reader.h"

namespace tokenlane {

// The first three are not in the content hash, since they change no token.
enum FurtherFile : uint8_t {
  kMask,         // An array that is 0 for each token that is no target.
  kLabels,       // An array of labels, from NumPy or in Megatron's format.
  kLabelIndex,   // The index of the latter.
  kSecondPiece,  // This and the rest follow the data file, if that is the first piece of several.
};

// Its number among the partners, or -1 if the file has none such.
inline int64_t number_of(const ListedFile& file, FurtherFile which) {
  const int64_t number = std::ssize(file.reader->format().partners) + which;
  return number < std::ssize(file.partners) && !file.partners[number].path.empty() ? number : -1;
}

inline std::span<const FileInfo> later_pieces(const ListedFile& file) {
  const size_t first = file.reader->format().partners.size() + kSecondPiece;
  return std::span(file.partners).subspan(std::min(first, file.partners.size()));
}

}  // namespace tokenlane
