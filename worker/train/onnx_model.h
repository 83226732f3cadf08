// A trained model in ONNX Runtime, on the CPU.
#pragma once

#include <memory>

#include "worker/train/model.h"

namespace cairn::train {

class OnnxModel {
 public:
  // The file must be an export of a `train` job's checkpoint, whose description it then carries.
  static absl::StatusOr<std::unique_ptr<OnnxModel>> Open(const fs::path& path, int threads);
  ~OnnxModel();

  const Description& description() const { return description_; }
  // Failures are exceptions, like Model::Apply's.
  ModelOutput Forward(const data::Batch& batch) const;

 private:
  struct Runtime;

  OnnxModel(std::unique_ptr<Runtime> runtime, Description description);

  std::unique_ptr<Runtime> runtime_;
  Description description_;
};

}  // namespace cairn::train
