// Preloaded, this makes the folder $MOUNT fail as a network file system does.
// While there is a link named $FAULTS/CALL that leads to "CODE TIMES", that call fails with that
// errno, so many times.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int fails(const char* call, const char* path) {
  static atomic_int failures;
  char link[PATH_MAX];
  char order[64] = "";
  int code = 0;
  int times = 0;
  if (strncmp(path, getenv("MOUNT"), strlen(getenv("MOUNT"))) != 0) return 0;
  const int before = errno;
  snprintf(link, sizeof link, "%s/%s", getenv("FAULTS"), call);
  const int fail =
      readlink(link, order, sizeof order - 1) > 0 && sscanf(order, "%d %d", &code, &times) == 2;
  if (fail && ++failures >= times) unlink(link);
  errno = fail ? code : before;
  return fail;
}

static int fails_on(const char* call, int descriptor) {
  char link[64];
  char path[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof path - 1) > 0 && fails(call, path);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
  va_end(rest);
  return fails("open", path) ? -1 : REAL(open)(path, flags, mode);
}

ssize_t pread(int descriptor, void* into, size_t count, off_t offset) {
  return fails_on("pread", descriptor) ? -1 : REAL(pread)(descriptor, into, count, offset);
}

// In mid-listing, so that the names before it could be lost or come twice.
struct dirent* readdir(DIR* folder) {
  struct dirent* item = REAL(readdir)(folder);
  return item && item->d_name[0] == '2' && fails_on("readdir", dirfd(folder)) ? NULL : item;
}

// Before glibc 2.33, stat() and fstat() were calls to these.
int __xstat(int version, const char* path, struct stat* status) {
  return fails("stat", path) ? -1 : fstatat(AT_FDCWD, path, status, 0);
}

int __fxstat(int version, int descriptor, struct stat* status) {
  return fails_on("fstat", descriptor) ? -1 : fstatat(descriptor, "", status, AT_EMPTY_PATH);
}

#if __GLIBC_PREREQ(2, 33)
int stat(const char* path, struct stat* status) { return __xstat(0, path, status); }
int fstat(int descriptor, struct stat* status) { return __fxstat(0, descriptor, status); }
#endif
