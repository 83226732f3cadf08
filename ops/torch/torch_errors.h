// PyTorch's stable interface reports a failure by a number alone.
#pragma once

#include <dlfcn.h>
#include <torch/csrc/stable/c/shim.h>

#include <stdexcept>
#include <string>

namespace cairn::ops {

// Of this thread's last failure. Empty under PyTorch 2.11, which logs it instead.
inline std::string TorchFailure() {
  void* ask = dlsym(RTLD_DEFAULT, "torch_exception_get_what_without_backtrace");
  return ask == nullptr ? "" : reinterpret_cast<const char* (*)()>(ask)();
}

inline void CheckTorch(AOTITorchError error, const char* action) {
  if (error == AOTI_TORCH_SUCCESS) return;
  throw std::runtime_error(std::string("PyTorch could not ") + action + ". " + TorchFailure());
}

}  // namespace cairn::ops
