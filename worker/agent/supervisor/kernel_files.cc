#include "worker/agent/supervisor/kernel_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace cairn::supervisor {

std::string ReadKernelFile(const std::string& path) {
  std::string text;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return text;
  std::array<char, 4096> buffer;
  for (ssize_t count = 0; (count = read(file, buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), count);
  }
  close(file);
  return text;
}

bool WriteKernelFile(const std::string& path, const std::string& value) {
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool written = write(file, value.data(), value.size()) == std::ssize(value);
  close(file);
  return written;
}

int64_t NumberAfter(const std::string& text, std::string_view key) {
  const size_t at = ("\n" + text).find("\n" + std::string(key));
  return at == std::string::npos ? 0 : std::strtoll(text.c_str() + at + key.size(), nullptr, 10);
}

}  // namespace cairn::supervisor
