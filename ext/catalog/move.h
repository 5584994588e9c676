// An index for a copy of its files in another place.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "catalog/survey.h"

namespace tokenlane {

// A folder that a file and its partners lay below, and the one that they lie below now.
using Move = std::pair<std::string, std::string>;

// There is a move for each file. One that is not at its new path with the same data keeps its
// counts, and reading it is an error. Gives nothing if that is so of all.
std::optional<Index> move_index(Store& store, Index index, const std::vector<Move>& moves,
                                const Watcher& watcher);

}  // namespace tokenlane
