// Preloaded into a server, it stops any thread that reads the database through a read-only
// descriptor, as on a disk that is very slow. It creates $T/paused, and waits for $T/resume.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int ReadsTheDatabase(int descriptor) {
  char link[64];
  char path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const char* name = readlink(link, path, sizeof path - 1) > 0 ? strrchr(path, '/') : NULL;
  return name != NULL && strcmp(name, "/cairn.db") == 0 &&
         (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY;
}

ssize_t pread64(int descriptor, void* bytes, size_t size, off64_t offset) {
  // The first page is read when the file is opened, before the work begins.
  if (offset >= 4096 && ReadsTheDatabase(descriptor)) {
    char path[4096];
    snprintf(path, sizeof path, "%s/paused", getenv("T"));
    close(open(path, O_WRONLY | O_CREAT, 0600));
    snprintf(path, sizeof path, "%s/resume", getenv("T"));
    while (access(path, F_OK) != 0) usleep(10000);
  }
  return syscall(SYS_pread64, descriptor, bytes, size, offset);
}

ssize_t pread(int descriptor, void* bytes, size_t size, off_t offset) {
  return pread64(descriptor, bytes, size, offset);
}
