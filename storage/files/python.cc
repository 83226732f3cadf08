#include "storage/files/python.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "base/environment.h"
#include "storage/files/file.h"
#include "storage/files/process.h"
#include "storage/files/pytorch.h"

namespace cairn {
namespace {

// The empty entry of sys.path is the current folder, whose files must not shadow modules.
constexpr char kStart[] =
    "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]; import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')";
// Importing PyTorch would take seconds. A bare folder that is named torch has no origin.
constexpr char kFindPyTorch[] =
    "import sys; sys.path[:] = filter(None, sys.path); from importlib.util import find_spec; "
    "sys.exit(find_spec('torch').origin is None)";

std::string Python() {
  const std::string chosen = EnvironmentVariable("CAIRN_PYTHON");
  return chosen.empty() ? "python3" : chosen;
}

bool HasPyTorch(const std::string& python) {
  const absl::StatusOr<Descriptor> nowhere = OpenFile("/dev/null", O_WRONLY);
  if (!nowhere.ok()) return false;
  const pid_t child = Spawn({python, "-c", kFindPyTorch},
                            {{nowhere->get(), STDOUT_FILENO}, {nowhere->get(), STDERR_FILENO}});
  return child > 0 && AwaitChild(child) == 0;
}

}  // namespace

std::string PythonForPyTorch() {
  if (!EnvironmentVariable("CAIRN_PYTHON").empty()) return Python();
  const absl::StatusOr<LinkedPyTorch> torch = LinkedPyTorch::Read();
  if (!torch.ok() || torch->python.empty()) return Python();
  // A user's model may import packages that only the user's own Python has.
  return torch->is_users || !HasPyTorch(Python()) ? torch->python.native() : Python();
}

std::vector<std::string> PythonCommand(std::string_view module) {
  return {module.starts_with("cairn.export") ? PythonForPyTorch() : Python(), "-c", kStart,
          ProgramFolder().parent_path() / "python", std::string(module)};
}

absl::Status CannotStartPython(int error) {
  return absl::FailedPreconditionError(
      absl::StrCat(FileError(error, "run", Python()).message(),
                   "; set CAIRN_PYTHON to a Python of version 3.10 or later"));
}

}  // namespace cairn
