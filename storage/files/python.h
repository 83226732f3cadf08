// Starting the user's Python on a module of cairn's package.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace cairn {

// $CAIRN_PYTHON if that is set; else the Python of `./dev install --python`; else python3 if it has
// PyTorch; else the installation's own.
std::string PythonForPyTorch();

// Like `python3 -m MODULE`, under $CAIRN_PYTHON if that is set; cairn.export runs under
// PythonForPyTorch. The package that was installed with this program comes first, so that Python
// need not have one.
std::vector<std::string> PythonCommand(std::string_view module);

// For the errno with which such a command did not start.
absl::Status CannotStartPython(int error);

}  // namespace cairn
