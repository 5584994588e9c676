// Finding and describing what is wrong with a chunk's values.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "index/index.h"
#include "index/schema.h"
#include "support/workspace.h"

namespace tokenlane {

Range allowed_values(Role role);

// "the id -100 is negative. …"
std::string why_not_allowed(Int128 value, Range allowed, Role role);

struct Fault {
  std::string message;
  int32_t row_group = -1;
  int64_t row = -1;  // In the file. It and the next are -1 where the fault is not in one row.
  int64_t position = -1;
};

// Decodes the whole chunk in bounded memory, with Arrow's decoders. Reports the first fault of each
// row that has one, and each damaged page.
void find_faults(Store& store, ChunkRef chunk, Role role, Range allowed, Workspace& workspace,
                 const std::function<void(Fault)>& report);

}  // namespace tokenlane
