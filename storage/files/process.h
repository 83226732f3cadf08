// Starting other programs, with no shell between.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "storage/files/file.h"

namespace cairn {

// Stands for a child's input or output. Unlike a pipe it never fills up, and a process that the
// child leaves behind cannot keep its reader waiting.
class MemoryFile {
 public:
  static absl::StatusOr<MemoryFile> Create(std::string_view content = "");

  int descriptor() const { return file_.get(); }
  absl::StatusOr<std::string> Read() const;

 private:
  explicit MemoryFile(Descriptor file) : file_(std::move(file)) {}

  Descriptor file_;
};

// The arguments as exec takes them: pointers into `words`, and then a null.
std::vector<char*> WordPointers(const std::vector<std::string>& words);

struct Redirection {
  int from;  // Our descriptor.
  int to;    // Its number in the child.
};

// Seeks the program on PATH. Gives -1, with errno set, if it cannot be started.
pid_t Spawn(const std::vector<std::string>& command, const std::vector<Redirection>& redirections,
            char* const* environment = environ);

// Waits for the child to end, and returns its status as waitpid gives it.
int AwaitChild(pid_t child);

}  // namespace cairn
