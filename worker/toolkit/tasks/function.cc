// The `function` job. The process becomes a Python that runs cairn/_call.py.
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "storage/files/process.h"
#include "storage/files/python.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {

absl::Status RunFunction(job::Job& /*job*/) {
  setenv("PYTHONUNBUFFERED", "1", /*replace=*/1);
  const std::vector<std::string> command = PythonCommand("cairn._call");
  execvp(command[0].c_str(), WordPointers(command).data());
  return CannotStartPython(errno);
}

}  // namespace cairn::tasks
