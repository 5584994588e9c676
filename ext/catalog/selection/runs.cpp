#include "catalog/selection/runs.h"

#include <utility>

#include "support/hash.h"

namespace tokenlane {
namespace {

constexpr int64_t kRunsInSection = 4096;

void append_varint(std::vector<uint8_t>& bytes, uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<uint8_t>(number | 0x80));
  bytes.push_back(static_cast<uint8_t>(number));
}

}  // namespace

void ChoiceWriter::add(int32_t row_group, Place stored, Place size) {
  if (size.tokens == 0) return;
  if (row_group != row_group_) {
    end_run();
    end_section();
    row_group_ = row_group;
    run_ = {};
  }
  if (stored != run_.stored + run_.size) {
    end_run();
    run_.stored = stored;
  }
  run_.size = run_.size + size;
}

Choice ChoiceWriter::finish() && {
  end_run();
  end_section();
  return std::move(choice_);
}

void ChoiceWriter::end_run() {
  if (run_.size.tokens == 0) return;
  for (const int64_t number :
       {run_.stored.tokens - after_.tokens, run_.stored.documents - after_.documents,
        run_.size.tokens, run_.size.documents}) {
    append_varint(choice_.runs, number);
  }
  after_ = run_.stored + run_.size;
  run_ = {.chosen = run_.chosen + run_.size};
  if (++runs_in_section_ == kRunsInSection) end_section();
}

void ChoiceWriter::end_section() {
  if (runs_in_section_ == 0) return;
  const int64_t begin = choice_.sections.empty() ? 0 : choice_.sections.back().bytes_end;
  choice_.sections.push_back({.row_group = row_group_,
                              .hash = hash_runs(Bytes(choice_.runs).subspan(begin)),
                              .stored_documents = static_cast<int32_t>(after_.documents),
                              .documents = static_cast<int32_t>(run_.chosen.documents),
                              .tokens = run_.chosen.tokens,
                              .bytes_end = std::ssize(choice_.runs)});
  after_ = {};
  runs_in_section_ = 0;
}

uint32_t hash_runs(Bytes runs) { return static_cast<uint32_t>(hash_bytes(runs)); }

void decode_runs(Bytes bytes, Place chosen, const Section& section, const Chunk& chunk,
                 std::vector<Run>& runs) {
  ByteReader reader(bytes);
  Place stored;
  const auto step = [&] {
    const uint64_t tokens = reader.varint();
    const uint64_t documents = reader.varint();
    if (std::cmp_greater(tokens, chunk.tokens - stored.tokens) ||
        std::cmp_greater(documents, chunk.documents - stored.documents)) {
      throw Malformed("a run lies outside its row group");
    }
    const Place size{static_cast<int64_t>(tokens), static_cast<int64_t>(documents)};
    stored = stored + size;
    return size;
  };
  do {
    step();
    const Place start = stored;
    const Place size = step();
    if (size.documents == 0 || size.tokens < size.documents) throw Malformed("a run is empty");
    if (!runs.empty() && start.tokens < runs.back().stored_tokens().end) {
      throw Malformed("two runs overlap");
    }
    runs.push_back({start, size, chosen});
    chosen = chosen + size;
  } while (!reader.rest().empty());
  if (chosen != section.end() || stored.documents != section.stored_documents) {
    throw Malformed("its runs do not add up");
  }
}

}  // namespace tokenlane
