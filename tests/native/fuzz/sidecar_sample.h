#pragma once

#include "kit/arrow_files.h"

namespace tokenlane::kit {

// The file that the sidecar target's inputs describe.
inline FileBytes sidecar_sample() {
  return write_with_arrow(random_rows(24, 30, 50),
                          {.rows_a_group = 12, .page_bytes = 40, .page_index = true, .columns = 2});
}

}  // namespace tokenlane::kit
