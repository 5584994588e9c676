#pragma once

#include <memory>

#include "tokens/token_packer.h"

namespace tokenlane::bindings {

// A batch's tokens for Python. Every export of them holds the batch itself, and none copies.
struct TokenArray {
  std::shared_ptr<const TokenBatch> batch;
};

}  // namespace tokenlane::bindings
