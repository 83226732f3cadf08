// The parameters by which a job names Python code of the user's, such as a model or a loss, or is
// allowed to run it. proto/spec/compiler/python_model.h says what becomes of them.
#pragma once

#include "proto/spec/schema.h"

namespace cairn::spec {

Param PythonFunction();
Param PythonArguments();
Param PythonFolder();

// For the kinds that take a training's checkpoint, which may hold such code.
Param TrustCode();

}  // namespace cairn::spec
