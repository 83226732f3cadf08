#include "proto/spec/training/python_code.h"

namespace cairn::spec {

Param PythonFunction() {
  return String("python", "FILE:FUNCTION, which returns a torch.nn.Module");
}

Param PythonFolder() {
  return String("folder", "Where else to look for what FILE imports; by default beside it")
      .Optional()
      .Unhashed();
}

Param PythonArguments() {
  return Map("args", "The function's keyword arguments; a value may be a list or a map",
             String("", ""))
      .Default(Json::object());
}

Param TrustCode() {
  return Bool("trust_code", "Run the checkpoint's Python code, though no training of yours has")
      .Default(false)
      .Unhashed();
}

}  // namespace cairn::spec
