// Calls into the user's Python, for the parts of a training that are no graphs. The other side is
// the package cairn._live.
#pragma once

#include <ATen/core/Tensor.h>

#include <nlohmann/json.hpp>
#include <vector>

#include "absl/status/status.h"

namespace cairn::train {

void RememberJobFile(std::string path);

// Returns at once if this process is a Python. If not, it becomes one, and the job starts again
// from its beginning. So call it before anything that cannot be repeated.
absl::Status EnterPython();

// An object in that Python. What it raises is thrown, with the user's line in the message.
class PythonObject {
 public:
  struct Reply {
    nlohmann::json result;
    std::vector<at::Tensor> tensors;
  };

  // `type` is a key of the table in cairn/_live/requests.py.
  PythonObject(const char* type, const nlohmann::json& arguments,
               const std::vector<at::Tensor>& tensors = {});

  Reply Call(const char* method, const nlohmann::json& arguments = nullptr,
             const std::vector<at::Tensor>& tensors = {}) const;

 private:
  int64_t place_;
};

}  // namespace cairn::train
