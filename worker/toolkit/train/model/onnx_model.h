// A trained model in ONNX Runtime, on the CPU.
#pragma once

#include <memory>

#include "worker/toolkit/train/model/model.h"
#include "worker/toolkit/train/model/onnx_session.h"

namespace cairn::train {

class OnnxModel {
 public:
  // The key of the metadata that gives the digest of each further function. Such a function lies
  // beside the main file as NAME.onnx.
  static constexpr char kFunctionsKey[] = "cairn_functions";

  // The file must be an export of a `train` job's checkpoint, whose description it then carries.
  static absl::StatusOr<std::unique_ptr<OnnxModel>> Open(const fs::path& path, int threads);

  // Samples if the model has a front end, and otherwise frames; and their lengths.
  static std::pair<at::Tensor, at::Tensor> InputsOf(const data::Batch& batch,
                                                    const data::InputType& input);

  const Description& description() const { return description_; }
  // Failures are exceptions, like Model::Apply's.
  ModelOutput Forward(const data::Batch& batch) const;
  bool Has(const std::string& function) const { return functions_.contains(function); }
  std::vector<at::Tensor> Call(const std::string& function,
                               const std::vector<at::Tensor>& inputs) const;

 private:
  OnnxModel(std::unique_ptr<OnnxSession> main, Description description)
      : main_(std::move(main)), description_(std::move(description)) {}

  std::unique_ptr<OnnxSession> main_;
  std::map<std::string, std::unique_ptr<OnnxSession>> functions_;
  Description description_;
};

}  // namespace cairn::train
