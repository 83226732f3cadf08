// Preloaded, it stands for a file system whose locks stay on one machine: every lock is granted,
// and nobody else's is seen.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

int fcntl(int file, int command, ...) {
  va_list rest;
  va_start(rest, command);
  struct flock* lock = va_arg(rest, struct flock*);
  va_end(rest);
  switch (command) {
    case F_GETLK:
    case F_OFD_GETLK:
      lock->l_type = F_UNLCK;
      return 0;
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
      return 0;
    default:
      return (int)syscall(SYS_fcntl, file, command, lock);
  }
}

int fcntl64(int file, int command, ...) __attribute__((alias("fcntl")));
