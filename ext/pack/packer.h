// What the prefetcher needs of whoever turns parts into batches.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "order/order.h"
#include "support/workspace.h"

namespace tokenlane {

// What is held of a part: a range of its line. That is all of it, unless memory is short.
struct Window {
  int32_t source = 0;
  Part part;
  Range line;
};

// A window, decoded. Only the packer that made it looks inside.
struct Contents {
  virtual ~Contents() = default;
  int64_t bytes = 0;
};

// A window's bytes, fetched.
struct Fetched {
  virtual ~Fetched() = default;
  virtual std::unique_ptr<Contents> decode(Workspace& workspace) = 0;
};

// A range of a line that goes into a row, after the row's earlier spans.
struct Span {
  const Contents* contents = nullptr;
  Range line;
  int32_t row = 0;
  bool starts_leg = false;  // If not, it goes on from where the lane was.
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

// Any thread may call any method.
class Packer {
 public:
  virtual ~Packer() = default;

  // Estimates, from the index alone.
  [[nodiscard]] virtual int64_t window_bytes(const Window& window) const = 0;
  [[nodiscard]] virtual int64_t batch_bytes(int64_t rows, int64_t length) const = 0;

  // How many units of the lane's next sequence each row also holds.
  [[nodiscard]] virtual int64_t lookahead() const { return 0; }
  // As Store::requests_in_flight().
  [[nodiscard]] virtual int requests_in_flight() const = 0;

  // All the waiting for storage is done here. `ring` is that of the window's source.
  virtual std::unique_ptr<Fetched> fetch(const Window& window, const Ring& ring,
                                         Workspace& workspace) const = 0;
  virtual std::shared_ptr<Batch> pack(const BatchPlan& plan, Workspace& workspace) const = 0;
};

}  // namespace tokenlane
