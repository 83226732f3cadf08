// The `function` job, which is cairn/_call.py from here on.
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "storage/files/python.h"
#include "worker/tasks/tasks.h"

namespace cairn::tasks {

absl::Status RunFunction(job::Job& /*job*/) {
  setenv("PYTHONUNBUFFERED", "1", /*replace=*/1);
  std::vector<std::string> command = PythonCommand("cairn._call");
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  return CannotStartPython(errno);
}

}  // namespace cairn::tasks
