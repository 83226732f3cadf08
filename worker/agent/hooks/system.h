// What the hooks use in place of the functions that they stand in for. Nothing here allocates,
// since hooks also run inside allocators, in signal handlers and between vfork and exec.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstdint>
#include <string_view>

namespace cairn::hooks {

int OpenAt(int folder, const char* path, int flags, mode_t mode = 0);
int Close(int descriptor);
// Follows links. With an empty path, it gives the status of the descriptor `folder` itself.
bool Stat(int folder, const char* path, struct stat& status);

inline int64_t Nanoseconds(const timespec& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// string_view's own substr can throw, which would need the C++ runtime.
inline std::string_view From(std::string_view text, size_t start) {
  text.remove_prefix(start);
  return text;
}
inline std::string_view UpTo(std::string_view text, size_t end) {
  return {text.data(), end < text.size() ? end : text.size()};
}
inline std::string_view LastName(std::string_view path) { return From(path, path.rfind('/') + 1); }

// A path that is too long becomes empty, and stays so.
class Path {
 public:
  Path() { text_[0] = '\0'; }
  Path(int folder, std::string_view path);  // Made absolute.

  Path& operator+=(std::string_view more);
  void Truncate(size_t size) { text_[size_ = size < size_ ? size : size_] = '\0'; }
  const char* c_str() const { return text_.data(); }
  std::string_view view() const { return {text_.data(), size_}; }

 private:
  std::array<char, PATH_MAX> text_;
  size_t size_ = 0;
  bool overflowed_ = false;
};

// The value of an environment variable, copied since programs overwrite theirs to set their title.
class Setting {
 public:
  void Read(const char* name);
  bool is_set() const { return text_[0] != '\0'; }
  const char* c_str() const { return text_.data(); }

 private:
  std::array<char, PATH_MAX> text_{};
};

// A hook's own failures must not show in errno.
class KeepErrno {
 public:
  KeepErrno();
  ~KeepErrno();

 private:
  int error_;
};

}  // namespace cairn::hooks
