#include "storage/files/process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <cerrno>

#include "base/status.h"

namespace cairn {

absl::StatusOr<MemoryFile> MemoryFile::Create(std::string_view content) {
  constexpr char kName[] = "a file in memory";
  Descriptor file(memfd_create("cairn", MFD_CLOEXEC));
  if (!file.is_open()) return FileError(errno, "create", kName);
  CAIRN_RETURN_IF_ERROR(WriteAll(file, content, kName));
  lseek(file.get(), 0, SEEK_SET);
  return MemoryFile(std::move(file));
}

absl::StatusOr<std::string> MemoryFile::Read() const {
  return ReadFile(absl::StrCat("/proc/self/fd/", file_.get()));
}

std::vector<char*> WordPointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

pid_t Spawn(const std::vector<std::string>& command, const std::vector<Redirection>& redirections,
            char* const* environment) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto [from, to] : redirections) posix_spawn_file_actions_adddup2(&actions, from, to);
  pid_t child = 0;
  const int error = posix_spawnp(&child, command[0].c_str(), &actions, nullptr,
                                 WordPointers(command).data(), environment);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  return error == 0 ? child : -1;
}

int AwaitChild(pid_t child) {
  int ending = 0;
  while (waitpid(child, &ending, 0) < 0 && errno == EINTR) {
  }
  return ending;
}

}  // namespace cairn
