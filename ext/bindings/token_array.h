#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "tokens/token_packer.h"

namespace tokenlane::bindings {

// A batch's tokens for Python: a NumPy array that Arrow can take too. It holds the batch itself,
// and no export of it copies. It is NumPy's because torch.asarray() reads any other buffer as bare
// bytes, whatever type and shape that states.
struct TokenArray : nanobind::object {
  TokenArray(const std::shared_ptr<const TokenBatch>& batch);
};

}  // namespace tokenlane::bindings
