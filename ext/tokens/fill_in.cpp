#include "tokens/fill_in.h"

#include <algorithm>

namespace tokenlane {
namespace {

constexpr uint64_t kFillingPurpose = 15;  // No order takes it for a key.

// Where that id first is among those tokens, or else their end.
int64_t find_id(const Values& tokens, Range among, std::optional<int32_t> id) {
  if (!id) return among.end;
  const auto find = [&](const auto* values) {
    return std::find(values + among.begin, values + among.end, *id) - values;
  };
  return tokens.narrow ? find(tokens.buffer.data<uint16_t>()) : find(tokens.buffer.data<int32_t>());
}

}  // namespace

std::optional<Infilled> Filling::draw(const Values& tokens, Range piece, uint64_t seed,
                                      int64_t sequence, int64_t offset) const {
  Random random(Key(seed).with(kFillingPurpose).with(sequence).with(offset));
  if (piece.empty() || random.below(kAlways) >= rate) return std::nullopt;
  const bool has_bos = find_id(tokens, {piece.begin, piece.begin + 1}, bos) == piece.begin;
  Range text{piece.begin + (has_bos ? 1 : 0), piece.end};
  text.end = find_id(tokens, text, eos);
  text.end = find_id(tokens, text, eod);
  if (text.empty()) return std::nullopt;

  const int64_t one = text.begin + random.below(text.size() + 1);
  const int64_t other = text.begin + random.below(text.size() + 1);
  const bool is_spm = random.below(kAlways) < spm_rate;
  const Range moved{is_spm ? text.begin : std::min(one, other), std::max(one, other)};
  return Infilled{.head = {piece.begin, text.begin},
                  .prefix = {text.begin, moved.begin},
                  .suffix = {moved.end, text.end},
                  .middle = moved,
                  .tail = {text.end, piece.end}};
}

}  // namespace tokenlane
