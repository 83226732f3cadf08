#include "storage/files/python.h"

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "storage/files/file.h"

namespace cairn {
namespace {

// The empty entry of sys.path is the current folder, whose files must not shadow modules.
constexpr char kStart[] =
    "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]; import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')";

std::string Python() {
  const char* chosen = std::getenv("CAIRN_PYTHON");
  return chosen == nullptr || *chosen == '\0' ? "python3" : chosen;
}

}  // namespace

std::vector<std::string> PythonCommand(std::string_view module) {
  return {Python(), "-c", kStart, ProgramFolder().parent_path() / "python", std::string(module)};
}

absl::Status CannotStartPython(int error) {
  return absl::FailedPreconditionError(
      absl::StrCat(FileError(error, "run", Python()).message(),
                   "; set CAIRN_PYTHON to a Python of version 3.10 or later"));
}

}  // namespace cairn
