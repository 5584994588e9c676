#include "store/s3_sdk.h"

#include <aws/core/Aws.h>
#include <aws/core/Globals.h>
#include <aws/core/http/URI.h>
#include <pthread.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <utility>

#include "store/s3_store.h"
#include "support/errors.h"
#include "support/process.h"

namespace tokenlane::s3 {
namespace {

using namespace std::chrono_literals;
using Bootstrap = std::shared_ptr<Aws::Crt::Io::ClientBootstrap>;

struct Process {
  std::shared_timed_mutex no_fork;
  std::stop_source shutdown;

  std::mutex mutex;  // Guards all below.
  std::condition_variable unused;
  int uses = 0;
  bool ready = false;
  bool started_sdk = false;  // As against having inherited it.
  Bootstrap bootstrap;       // Held here so that no child destroys it, and waits for its thread.
  std::map<const void*, std::shared_ptr<void>> kept;
};

// Never destroyed: threads may outlive static destructors.
Process& process() {
  static const auto* const kProcess = new PerProcess<Process>;
  return kProcess->get();
}

// The thread on which the SDK assumes roles. Left to itself, the SDK starts one for every two
// cores.
Bootstrap new_bootstrap() {
  Aws::Crt::Io::EventLoopGroup loops(1);
  Aws::Crt::Io::DefaultHostResolver resolver(loops, 8, 30);
  return std::make_shared<Aws::Crt::Io::ClientBootstrap>(loops, resolver);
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
void prepare(Process& here) {
  static bool started = false;  // A child inherits these two.
  static bool own_bootstrap = false;
  if (!std::exchange(started, true)) {
    Aws::SDKOptions options;
    options.ioOptions.clientBootstrap_create_fn = [&] { return here.bootstrap = new_bootstrap(); };
    Aws::InitAPI(options);
    Aws::Http::SetCompliantRfc3986Encoding(true);
    Aws::Http::SetPreservePathSeparators(true);  // Or the key a//b would be read as a/b.
    hold_forks_until_idle();
    own_bootstrap = here.bootstrap != nullptr;
    here.started_sdk = true;
  } else if (own_bootstrap) {
    Aws::SetDefaultClientBootstrap(here.bootstrap = new_bootstrap());
  }
  here.ready = true;
}

}  // namespace

SdkUse::SdkUse(const std::stop_token& stop)
    : on_caller_stop_(stop, Relay{&stop_}),
      on_shutdown_(process().shutdown.get_token(), Relay{&stop_}),
      no_fork_(process().no_fork) {
  Process& here = process();
  const std::scoped_lock lock(here.mutex);
  if (here.shutdown.stop_requested()) {
    throw StorageError("S3 cannot be read any more, since the process is exiting.");
  }
  if (!here.ready) prepare(here);
  ++here.uses;
}

SdkUse::~SdkUse() {
  Process& here = process();
  const std::scoped_lock lock(here.mutex);
  if (--here.uses == 0) here.unused.notify_all();
}

void SdkUse::idly(const std::function<void()>& wait) {
  no_fork_.unlock();
  wait();
  no_fork_.lock();
}

void* SdkUse::keep(const void* owner, const std::function<std::shared_ptr<void>()>& make) {
  Process& here = process();
  const std::scoped_lock lock(here.mutex);
  std::shared_ptr<void>& kept = here.kept[owner];
  if (!kept) kept = make();
  return kept.get();
}

void drop_kept(const void* owner) {
  Process& here = process();
  const std::shared_lock no_fork(here.no_fork);
  const std::scoped_lock lock(here.mutex);
  here.kept.erase(owner);
}

}  // namespace tokenlane::s3

void tokenlane::shut_down_s3() {
  s3::Process& here = s3::process();
  here.shutdown.request_stop();
  std::unique_lock lock(here.mutex);
  // A use that stays is waiting for a credential provider, and the SDK must outlive it.
  if (!here.unused.wait_for(lock, std::chrono::seconds(2), [&] { return here.uses == 0; })) return;
  here.kept.clear();
  if (std::exchange(here.started_sdk, false)) {
    here.bootstrap = nullptr;
    Aws::ShutdownAPI({});
  }
}
