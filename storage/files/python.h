// Starting the user's Python on a module of cairn's package.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace cairn {

// The Python for code that imports PyTorch. It is the first of these that there is: $CAIRN_PYTHON,
// the Python of `./dev install --python`, a python3 that has PyTorch, and the installation's own.
std::string PythonForPyTorch();

// Like `python3 -m MODULE`, under $CAIRN_PYTHON if that is set; cairn.export runs under
// PythonForPyTorch. The package that was installed with this program comes first, so that Python
// need not have one.
std::vector<std::string> PythonCommand(std::string_view module);

// The error for such a command when it does not start. `error` is the errno.
absl::Status CannotStartPython(int error);

}  // namespace cairn
