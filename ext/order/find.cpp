// The order backwards: from stored units to the sequences that hold them.
#include <algorithm>

#include "order/order.h"

namespace tokenlane::order {
namespace {

// Among the rows that one cutting of a source has given before position `end`.
class Search {
 public:
  Search(const Order& order, const Sought& sought, const Source::Cutting& cutting, int64_t end)
      : mixture_(order.mixture()),
        sought_(sought),
        source_(order.sources()[sought.source]),
        number_(order.in_mixture()[sought.source]),
        cutting_(cutting),
        given_{std::max(mixture_.legs().front().positions[number_], cutting.position), end} {}

  std::set<int64_t> run() && {
    if (given_.empty()) return {};
    int64_t start = source_.tape_start(cutting_, given_.begin);
    // An epoch's last row may come at any time, and look ahead into the next epoch.
    const int64_t end = divide_up(given_.end, source_.whole().size()) * source_.whole().size();
    while (start < end + sought_.lookahead) {
      if (sought_.stop.stop_requested()) throw Cancelled();
      const Tape& tape = start == cutting_.position ? *cutting_.tape : source_.whole();
      int64_t position = start + tape.block(sought_.block).begin;
      const Fragments fragments = tape.fragments_of(sought_.block);
      const auto sought = fragments.tokens.empty() ? sought_.units : sought_.units_among(fragments);
      for (const Range run : tape.runs_of(sought_.block)) {
        for (const Range units : sought) {
          const Range own = units.within(run);
          if (!own.empty()) add({position + own.begin - run.begin, position + own.end - run.begin});
        }
        position += run.size();
      }
      start += tape.size();
    }
    return std::move(found_);
  }

 private:
  // The positions are where units lie on their tape, and not where the shuffle gives them.
  void add(Range positions) {
    const int64_t from =
        std::max<int64_t>(positions.begin - sought_.lookahead - cutting_.position, 0);
    for (int64_t row = cutting_.position + from - (from % cutting_.length); row < positions.end;
         row += cutting_.length) {
      if (!epoch_ || !epoch_->positions().holds(row)) epoch_ = source_.epoch_at(cutting_, row);
      const int64_t comes_at = epoch_->position_of(epoch_->draws_before(row));
      if (!given_.holds(comes_at)) continue;
      const int64_t sequence = mixture_.sequence_of(number_, comes_at).value();
      // The source's last row stops at its limit.
      const int64_t limit = mixture_.stage_of(sequence).limits[number_];
      if (positions.begin < std::max(limit, epoch_->positions().end)) found_.insert(sequence);
    }
  }

  const Mixture& mixture_;
  const Sought& sought_;
  const Source& source_;
  int32_t number_;
  const Source::Cutting& cutting_;
  Range given_;
  std::shared_ptr<const Epoch> epoch_;
  std::set<int64_t> found_;
};

}  // namespace

std::set<int64_t> Order::find(const Sought& sought) const {
  const std::vector<Source::Cutting>& cuttings = sources_[sought.source].cuttings();
  const int64_t reached = mixture_->positions(sought.sequences)[in_mixture_[sought.source]];
  std::set<int64_t> found;
  for (auto cutting = cuttings.begin(); cutting != cuttings.end(); ++cutting) {
    const bool is_last = cutting + 1 == cuttings.end();
    const int64_t end = is_last ? reached : std::min(reached, cutting[1].position);
    found.merge(Search(*this, sought, *cutting, end).run());
  }
  return found;
}

}  // namespace tokenlane::order
