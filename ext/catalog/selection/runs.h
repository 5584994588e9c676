// catalog/selection/ makes a file look as if the rows that were not chosen were empty, and as if
// the others had no padding. What is chosen is kept as runs, which are read as they are needed.
#pragma once

#include <cstdint>
#include <vector>

#include "catalog/axis.h"
#include "support/byte_reader.h"

namespace tokenlane {

// A point between two tokens of a chunk, by what comes before it.
struct Place {
  int64_t tokens = 0;
  int64_t documents = 0;

  [[nodiscard]] int64_t on(Axis axis) const {
    return along(axis, {.tokens = tokens, .documents = documents});
  }
  Place operator+(Place other) const {
    return {tokens + other.tokens, documents + other.documents};
  }
  bool operator==(const Place&) const = default;
};

// Chosen tokens that are stored with no gap. Only its first and last document can lack padding.
struct Run {
  Place stored;  // Where it starts in the chunk.
  Place size;
  Place chosen;  // Where it starts among what is chosen of the chunk.

  [[nodiscard]] Range stored_tokens() const { return {stored.tokens, stored.tokens + size.tokens}; }
};

// Some of a chunk's runs, which are read together. It is stored byte for byte.
struct Section {
  int32_t row_group = 0;
  uint32_t hash = 0;  // Of its encoded runs.
  // What the chunk has up to its end.
  int32_t stored_documents = 0;
  int32_t documents = 0;
  int64_t tokens = 0;
  int64_t bytes_end = 0;  // Among the file's encoded runs.

  [[nodiscard]] Place end() const { return {tokens, documents}; }
};
static_assert(sizeof(Section) == 32);

// What is chosen of one file. Equal choices have equal bytes, and checkpoints hold their digest.
struct Choice {
  std::vector<Section> sections;  // In storage order.
  std::vector<uint8_t> runs;
};

class ChoiceWriter {
 public:
  // Takes the next chosen tokens, in storage order.
  void add(int32_t row_group, Place stored, Place size);
  Choice finish() &&;

 private:
  void end_run();
  void end_section();

  Choice choice_;
  int32_t row_group_ = 0;
  Run run_;      // The one that is growing.
  Place after_;  // The stored end of the section's last run.
  int64_t runs_in_section_ = 0;
};

uint32_t hash_runs(Bytes runs);

// Appends a section's runs. `chosen` is the end of the chunk's section before it. Throws Malformed
// unless they are those of `section`, and lie within `chunk`.
void decode_runs(Bytes bytes, Place chosen, const Section& section, const Chunk& chunk,
                 std::vector<Run>& runs);

}  // namespace tokenlane
