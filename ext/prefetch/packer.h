// prefetch/ owns the threads and the memory budget, and hands out batches in order. An Order tells
// it which portions of the data a batch needs, and a Packer turns those into the batch.
//
// A unit is a token, or whatever else fills a whole sequence: a document, a bin, a table's row.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "support/large_vector.h"
#include "support/range.h"
#include "support/workspace.h"

namespace tokenlane {

// Where each of a source's blocks starts among its units, then their total.
using BlockStarts = std::vector<int64_t>;

// Consecutive units of a block. An order lays them out on a line, as batches will use them.
struct Take {
  int32_t first = 0;
  int32_t size = 0;
  int64_t at : 62 = 0;  // On the line.
  // Whether what comes before it in its sequence, if anything, is what comes before it in storage.
  bool goes_on : 1 = false;
  bool follows_gap : 1 = false;  // Whether it is known not to be, since an epoch's rest has a hole.

  [[nodiscard]] Range units() const { return {first, int64_t{first} + size}; }
};

// Takes that are kept together and freed together, in rising order on the line.
using Lot = LargeVector<Take>;

// What is left of a block's documents, where rows or bins are made of that alone.
struct Fragments {
  std::vector<Range> tokens;  // Of the block, with each added EOS. None if all of it counts.
  int64_t units = 0;
};

// What one read of a block is for. For one thread at a time.
struct Portion {
  virtual ~Portion() = default;

  int32_t source = 0;
  int64_t block = 0;
  // Within the block. It holds all the takes, and does not depend on the budget or on a resume.
  Range units;
  int64_t units_kept = 0;
  size_t lot_count = 1;

  // Those of `units` that have to be read.
  virtual Range needed() { return units; }
  // Those that the takes hold, in any order. Nothing if that is not known before they are read.
  virtual std::vector<Range> taken() { return {}; }
  // If there are any, the takes count the units that those make.
  virtual Fragments fragments() { return {}; }
  // Called once. If a unit is a token, `edges` are where the documents that were read begin among
  // the block's units, and then their end.
  virtual std::vector<Lot> lots(std::span<const int64_t> edges) = 0;
};

// A lot, decoded. Only the packer that made it looks inside.
struct Contents {
  virtual ~Contents() = default;
  int64_t bytes = 0;
};

// A portion's bytes, fetched.
struct Fetched {
  virtual ~Fetched() = default;
  // Each of its lots.
  virtual std::vector<std::unique_ptr<Contents>> decode(Workspace& workspace) = 0;
};

// A range of a line that goes into a row, after the row's earlier spans.
struct Span {
  const Contents* contents = nullptr;
  Range line;
  int32_t row = 0;
  bool starts_piece = false;  // Whether it is apart from the span before, whatever its take says.
};

// One row of a batch.
struct Draw {
  static constexpr int32_t kFiller = -1;

  int64_t sequence = 0;
  int32_t source = kFiller;  // Filler comes after the end of the data, and has no units.
};

struct BatchPlan {
  int64_t step = 0;
  int64_t length = 0;  // The units in a sequence.
  std::vector<Draw> rows;
  std::vector<Span> spans;
};

// Owns its memory, so it is valid for as long as anyone holds it.
struct Batch : std::enable_shared_from_this<Batch> {
  virtual ~Batch() = default;
  // Called once, as the batch is handed out.
  virtual void count(Meter& /*meter*/) const {}
};

// Memory that goes beside the portions and the batches' arrays.
struct Overheads {
  int64_t loading_bytes = 0;   // About the most that reading and decoding one portion takes.
  int64_t batch_bytes = 0;     // What a batch takes to describe its rows.
  int64_t kept_bytes = 0;      // What the packer holds for as long as it lives.
  int64_t uncached_bytes = 0;  // Those of a batch that take no room in the CPU's caches.
};

// Any thread may call any method.
class Packer {
 public:
  virtual ~Packer() = default;

  // Estimates, from the index alone. The first is of so many of a block's units, decoded.
  [[nodiscard]] virtual int64_t lot_bytes(int32_t source, int64_t block, int64_t units) const = 0;
  [[nodiscard]] virtual int64_t batch_bytes(int64_t rows, int64_t length) const = 0;
  [[nodiscard]] virtual Overheads overheads(int64_t rows, int64_t length) const = 0;

  // How many units each row holds beyond its own, and how many of those a source fills.
  [[nodiscard]] virtual int64_t lookahead() const { return 0; }
  [[nodiscard]] virtual int64_t lookahead_of(int32_t /*source*/) const { return lookahead(); }
  // Whether a read that fails becomes padding. Then which units a read is for must depend on
  // neither the budget nor a resume.
  [[nodiscard]] virtual bool pads_damage() const { return false; }
  // As Store::requests_in_flight().
  [[nodiscard]] virtual int requests_in_flight() const = 0;

  // All the waiting for storage is done here. The portion must outlive the result.
  virtual std::unique_ptr<Fetched> fetch(Portion& portion, Workspace& workspace) const = 0;
  virtual std::shared_ptr<Batch> pack(const BatchPlan& plan, Workspace& workspace) const = 0;
};

}  // namespace tokenlane
