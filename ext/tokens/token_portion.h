// Reading a portion of tokens, with the columns that are aligned to them.
#pragma once

#include <atomic>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "prefetch/packer.h"
#include "support/mutex.h"
#include "tokens/reading.h"

namespace tokenlane {

// Why tokens are missing from a batch.
enum class Loss : uint8_t { kNone, kExcluded, kDamaged };

struct TokenLot final : Contents {
  // A lane reads on from where it was, so piece_at()'s last answer is a good guess.
  mutable std::atomic<size_t> last_found = 0;
  LargeVector<Piece> line;
  std::shared_ptr<void> room_for_line;
  std::vector<Values> columns;  // The tokens, then the aligned columns.
  Block block;
  int64_t first_row = 0;  // Of its chunk, in the file.
  // If all of it is lost, it has no line and no columns.
  Loss loss = Loss::kNone;
  std::string damage;  // What was wrong.
  double tokens_a_unit = 1;

  // The last piece that starts at or before `offset`.
  [[nodiscard]] const Piece* piece_at(int64_t offset) const;

  // Starts loading what the next piece_at() is likely to read.
  void prefetch() const;
};

// Estimates, from the index alone: what so many of a block's units take once they are decoded, and
// about the most that loading any portion takes on the way.
int64_t token_lot_bytes(const Blocks& blocks, int64_t block, int64_t units);
int64_t token_loading_bytes(const Blocks& blocks);

// The rows that portions have been decoded from, so that more of them can be read before their
// batches are due. Any thread may call.
class RowsAhead {
 public:
  using Rows = std::tuple<int32_t, int64_t, int64_t, int64_t>;  // Source, file, first, last.

  void add(const Rows& rows) {
    const Lock lock(mutex_);
    rows_.push_back(rows);
  }
  // Those since the last call.
  std::vector<Rows> take() {
    const Lock lock(mutex_);
    return std::exchange(rows_, {});
  }

 private:
  Mutex mutex_;
  std::vector<Rows> rows_ GUARDED_BY(mutex_);
};

struct PortionOptions {
  bool need_rows = false;  // Whether every piece must know its row and its start in it.
  bool pad_damage = false;
  RowsAhead* rows_ahead = nullptr;
};

std::unique_ptr<Fetched> fetch_token_portion(const Reading& reading, Portion& portion,
                                             PortionOptions options, Workspace& workspace);

}  // namespace tokenlane
