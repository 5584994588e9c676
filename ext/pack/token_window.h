// Reading a window of tokens, with the columns that are aligned to them.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "decode/slice.h"
#include "pack/packer.h"
#include "pack/source.h"

namespace tokenlane {

struct TokenWindow final : Contents {
  // A lane reads on from where it was, so piece_at()'s last answer is a good guess.
  mutable std::atomic<size_t> last_found = 0;
  std::vector<Piece> line;
  std::vector<Values> columns;  // The tokens, then the aligned columns.
  Block block;

  // The last piece that starts at or before `place`.
  [[nodiscard]] const Piece* piece_at(int64_t place) const;

  // Starts loading what the next piece_at() is likely to read.
  void prefetch() const;
};

int64_t token_window_bytes(const Source& source, const Window& window);

// With `need_rows` every piece knows its row and its start in it.
std::unique_ptr<Fetched> fetch_token_window(const Source& source, const Ring& ring,
                                            const Window& window, bool need_rows,
                                            Workspace& workspace);

}  // namespace tokenlane
