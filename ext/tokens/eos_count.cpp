#include "tokens/eos_count.h"

namespace tokenlane {

void EosCount::add(const LargeVector<Piece>& line, const Values& tokens) {
  const bool is_added = cut_.eos.has_value();
  for (size_t i = 0; i < line.size(); ++i) {
    const Piece& piece = line[i];
    const int32_t end = piece.first_value + piece.tokens;
    const bool meets_next =
        i + 1 < line.size() && line[i + 1].start == 0 && line[i + 1].first_value == end;
    const bool is_last = cut_.packing == Packing::kConcat || cut_.bins_as_concat
                             ? meets_next
                             : piece.size() < cut_.longest_piece();
    if (piece.tokens == 0 || piece.excluded || !(is_added ? piece.eos : is_last)) continue;
    ++documents_;
    if ((tokens[end - 1] == eos_) == is_added) ++contrary_;
  }
}

void EosCount::check(const ChunkRef& chunk) const {
  constexpr int64_t kFewestContrary = 4;
  if (contrary_ < kFewestContrary || 2 * contrary_ <= documents_) return;
  throw ConfigError(
      text(chunk.name(), ": its documents ", cut_.eos ? "end with" : "lack", " the EOS ", eos_,
           ", unlike others of its source, so eos would give them ", cut_.eos ? "two" : "none",
           ". Start again with two sources, each with a glob or a where=. A run that is resumed",
           " goes on with them as they are."));
}

}  // namespace tokenlane
