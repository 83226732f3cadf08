// One ONNX file in ONNX Runtime, on the CPU.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn::train {

class OnnxSession {
 public:
  static absl::StatusOr<std::unique_ptr<OnnxSession>> Open(const fs::path& path, int threads);
  ~OnnxSession();

  std::optional<std::string> Metadata(const char* key) const;
  // Outputs are float32 or int64, and inputs may also be bool. They are in the file's order.
  // Failures are exceptions.
  std::vector<at::Tensor> Run(const std::vector<at::Tensor>& inputs) const;

 private:
  struct Runtime;

  explicit OnnxSession(std::unique_ptr<Runtime> runtime);

  std::unique_ptr<Runtime> runtime_;
};

}  // namespace cairn::train
