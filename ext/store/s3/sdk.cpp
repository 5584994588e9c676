#include "store/s3/sdk.h"

#include <aws/core/Aws.h>
#include <aws/core/Globals.h>
#include <aws/core/http/URI.h>
#include <pthread.h>

#include <map>
#include <optional>
#include <utility>

#include "store/s3/s3_driver.h"
#include "support/errors.h"
#include "support/mutex.h"
#include "support/process.h"

namespace tokenlane::s3 {
namespace {

using namespace std::chrono_literals;
namespace io = Aws::Crt::Io;

// The thread on which the SDK assumes roles. Left to itself, it starts one for every two cores.
struct EventLoop {
  io::EventLoopGroup group{1};
  io::DefaultHostResolver resolver{group, 8, 30};
};

struct Process {
  std::shared_timed_mutex no_fork;
  std::stop_source shutdown;

  Mutex mutex;
  Condition unused;
  int uses GUARDED_BY(mutex) = 0;
  enum class Sdk : uint8_t { kUntouched, kStarted, kInherited, kEnded };
  Sdk sdk GUARDED_BY(mutex) = Sdk::kUntouched;
  std::optional<EventLoop> loop GUARDED_BY(mutex);
  std::map<const void*, std::shared_ptr<void>> kept GUARDED_BY(mutex);
};

bool running = false;  // Whether this process or an ancestor has started the SDK.

// Never destroyed: threads may outlive static destructors.
Process& process() {
  static const auto* const kProcess = new PerProcess<Process>;
  return kProcess->get();
}

void hold_forks_until_idle() {
  // The wait has a limit because the forking thread may be a use itself, running
  // credential_process.
  static thread_local bool locked = false;
  pthread_atfork([] { locked = process().no_fork.try_lock_for(200ms); },
                 [] {
                   if (locked) process().no_fork.unlock();
                 },
                 nullptr);
}

// The SDK counts its starts, and heeds only the options of the first, which may be pyarrow's.
void start(Process& here) REQUIRES(here.mutex) {
  Aws::SDKOptions options;
  options.ioOptions.clientBootstrap_create_fn = [&]() REQUIRES(here.mutex) {
    EventLoop& loop = here.loop.emplace();
    return std::make_shared<io::ClientBootstrap>(loop.group, loop.resolver);
  };
  Aws::InitAPI(options);
  Aws::Http::SetCompliantRfc3986Encoding(true);
  Aws::Http::SetPreservePathSeparators(true);  // Or the key a//b would be read as a/b.
  hold_forks_until_idle();
  running = true;
  here.sdk = Process::Sdk::kStarted;
}

// The parent's event loop has no thread here, and to destroy it, as the SDK does at exit, is to
// join one that is not there. So a new one is built in its place, and the old one is never let go.
void inherit(Process& here) REQUIRES(here.mutex) {
  if (io::ClientBootstrap* bootstrap = Aws::GetDefaultClientBootstrap()) {
    EventLoop& loop = here.loop.emplace();
    std::construct_at(bootstrap, loop.group, loop.resolver);
  }
  here.sdk = Process::Sdk::kInherited;
}

void shut_down() {
  Process& here = process();
  here.shutdown.request_stop();
  const Lock lock(here.mutex);
  if (here.sdk == Process::Sdk::kUntouched && running) inherit(here);
  // A use that stays is waiting for a credential provider, and the SDK must outlive it.
  if (!here.unused.wait_for(here.mutex, 2s, [&]() REQUIRES(here.mutex) { return here.uses == 0; }))
    return;
  here.kept.clear();
  if (std::exchange(here.sdk, Process::Sdk::kEnded) == Process::Sdk::kStarted) {
    here.loop.reset();
    Aws::ShutdownAPI({});
    running = false;
  }
}

}  // namespace

SdkUse::SdkUse(const std::stop_token& stop)
    : on_caller_stop_(stop, Relay{&stop_}),
      on_shutdown_(process().shutdown.get_token(), Relay{&stop_}),
      no_fork_(process().no_fork) {
  Process& here = process();
  const Lock lock(here.mutex);
  if (here.shutdown.stop_requested()) {
    throw StorageError("S3 cannot be read any more, since the process is exiting.");
  }
  if (here.sdk == Process::Sdk::kUntouched) (running ? inherit : start)(here);
  ++here.uses;
}

SdkUse::~SdkUse() {
  Process& here = process();
  const Lock lock(here.mutex);
  if (--here.uses == 0) here.unused.notify_all();
}

void SdkUse::idly(const std::function<void()>& wait) {
  no_fork_.unlock();
  wait();
  no_fork_.lock();
}

void* SdkUse::keep(const void* owner, const std::function<std::shared_ptr<void>()>& make) {
  Process& here = process();
  const Lock lock(here.mutex);
  std::shared_ptr<void>& kept = here.kept[owner];
  if (!kept) kept = make();
  return kept.get();
}

void drop_kept(const void* owner) {
  Process& here = process();
  const std::shared_lock no_fork(here.no_fork);
  const Lock lock(here.mutex);
  here.kept.erase(owner);
}

}  // namespace tokenlane::s3

void tokenlane::shut_down_s3() { s3::shut_down(); }
