#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "include/tokenlane_kernel.h"
#include "items/transform.h"

namespace tokenlane {

// A transform that is a function in a shared library. The library stays loaded until the process
// ends, since it may have started threads or left handlers behind.
class Kernel final : public Transform {
 public:
  // Messages call the library `origin`: the user's file, which `library` may have been built from.
  // Throws ConfigError if it does not load, or `name` is not a kernel of this interface version.
  Kernel(const std::string& library, const std::string& origin, const std::string& name,
         std::vector<std::byte> parameters);

  // Throws DataError if the function does not return 0.
  void apply(const Sequence& sequence) const override;

 private:
  int32_t (*function_)(const tokenlane_sequence*) = nullptr;
  std::vector<std::byte> parameters_;
  std::string description_;
};

}  // namespace tokenlane
