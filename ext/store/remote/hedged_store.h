#pragma once

#include <memory>

#include "store/store.h"

namespace tokenlane {

// Sends a second request for a read that takes several times as long as usual, and takes whichever
// ends first. At most about one read in ten gets one, so a store that is slow for all is spared.
std::unique_ptr<Store> hedged(std::unique_ptr<Store> store);

}  // namespace tokenlane
