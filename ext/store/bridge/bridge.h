// bridge/ hands requests to a server on this machine, which runs drivers that are not C++. No
// thread here ever waits for the GIL. python/tokenlane/_storage/bridge/server.py has the protocol.
#pragma once

#include <memory>

#include "store/remote/driver.h"

namespace tokenlane {

// `control` is a socket that the server listens on, which is duplicated. A forked child shares it,
// since each request is one message and brings a socket of its own for the reply.
std::unique_ptr<Driver> open_bridge(int control, const StorageOptions& options, Traffic& traffic);

}  // namespace tokenlane
