// Whether a source's documents end with the EOS is told from samples. This holds every portion that
// is read to what they showed.
#pragma once

#include "tokens/blocks.h"

namespace tokenlane {

class EosCount {
 public:
  // The documents should end with `eos` as they are stored, unless the cut adds it.
  EosCount(int32_t eos, const Cut& cut) : eos_(eos), cut_(cut) {}

  // Counts the documents that are sure to end on that line.
  void add(const LargeVector<Piece>& line, const Values& tokens);

  // Throws ConfigError, naming `chunk`, if most do not end as they should. A few may differ: one
  // that was cut short has no EOS, and text may end with any id.
  void check(const ChunkRef& chunk) const;

 private:
  int32_t eos_;
  const Cut& cut_;
  int64_t documents_ = 0;
  int64_t contrary_ = 0;
};

}  // namespace tokenlane
