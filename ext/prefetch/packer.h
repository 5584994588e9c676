// prefetch/ owns the threads and the memory budget, and hands out batches in order. It knows tokens
// and tables only as a Packer: whatever turns parts into batches.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "order/order.h"
#include "support/workspace.h"

namespace tokenlane {

// A part's line is its units in the order that a lane reads them. A portion is the range of that
// line which is in memory: all of it, unless memory is short.
struct Portion {
  int32_t source = 0;
  Part part;
  Range line;
};

// A portion, decoded. Only the packer that made it looks inside.
struct Contents {
  virtual ~Contents() = default;
  int64_t bytes = 0;
};

// A portion's bytes, fetched.
struct Fetched {
  virtual ~Fetched() = default;
  virtual std::unique_ptr<Contents> decode(Workspace& workspace) = 0;
};

// A range of a line that goes into a row, after the row's earlier spans.
struct Span {
  const Contents* contents = nullptr;
  Range line;
  int32_t row = 0;
  bool starts_visit = false;  // If not, it goes on from where the lane was.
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
  int64_t loading_bytes = 0;  // About the most that reading and decoding one portion takes.
  int64_t batch_bytes = 0;    // What a batch takes to describe its rows.
  int64_t kept_bytes = 0;     // What the packer holds for as long as it lives.
};

// Any thread may call any method.
class Packer {
 public:
  virtual ~Packer() = default;

  // Estimates, from the index alone.
  [[nodiscard]] virtual int64_t portion_bytes(const Portion& portion) const = 0;
  [[nodiscard]] virtual int64_t batch_bytes(int64_t rows, int64_t length) const = 0;
  [[nodiscard]] virtual Overheads overheads(int64_t rows, int64_t length) const = 0;

  // How many units of the lane's next sequence each row also holds.
  [[nodiscard]] virtual int64_t lookahead() const { return 0; }
  // As Store::requests_in_flight().
  [[nodiscard]] virtual int requests_in_flight() const = 0;

  // All the waiting for storage is done here. `ring` is that of the portion's source.
  virtual std::unique_ptr<Fetched> fetch(const Portion& portion, const Ring& ring,
                                         Workspace& workspace) const = 0;
  virtual std::shared_ptr<Batch> pack(const BatchPlan& plan, Workspace& workspace) const = 0;
};

}  // namespace tokenlane
