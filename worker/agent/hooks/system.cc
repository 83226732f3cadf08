#include "worker/agent/hooks/system.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace cairn::hooks {

int OpenAt(int folder, const char* path, int flags, mode_t mode) {
  return static_cast<int>(syscall(SYS_openat, folder, path, flags, mode));
}

int Close(int descriptor) { return static_cast<int>(syscall(SYS_close, descriptor)); }

bool Stat(int folder, const char* path, struct stat& status) {
  return syscall(SYS_newfstatat, folder, path, &status, *path == '\0' ? AT_EMPTY_PATH : 0) == 0;
}

Path::Path(int folder, std::string_view path) {
  text_[0] = '\0';
  if (!path.starts_with('/')) {
    std::array<char, 32> link{};
    std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", folder);
    const long size = folder == AT_FDCWD ? syscall(SYS_getcwd, text_.data(), text_.size()) - 1
                                         : readlink(link.data(), text_.data(), text_.size() - 1);
    overflowed_ = size <= 0 || text_[0] != '/';
    size_ = overflowed_ ? 0 : size;
    *this += "/";
  }
  *this += path;
}

Path& Path::operator+=(std::string_view more) {
  overflowed_ = overflowed_ || size_ + more.size() >= text_.size();
  if (!overflowed_) std::memmove(&text_[size_], more.data(), more.size());
  size_ = overflowed_ ? 0 : size_ + more.size();
  text_[size_] = '\0';
  return *this;
}

void Setting::Read(const char* name) {
  const char* value = std::getenv(name);
  const size_t size = value == nullptr ? 0 : std::strlen(value);
  if (size > 0 && size < text_.size()) std::memmove(text_.data(), value, size);
}

KeepErrno::KeepErrno() : error_(errno) {}

KeepErrno::~KeepErrno() { errno = error_; }

}  // namespace cairn::hooks
