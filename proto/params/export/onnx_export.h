// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/params/parts/capture_model.h"
#include "proto/params/parts/input.h"
#include "proto/params/parts/sherpa_onnx.h"

namespace cairn::params {

struct OnnxExport {
  static constexpr std::string_view kKind = "onnx_export";

  enum class Weights { kFloat16, kInt8 };
  enum class Device { kCpu, kGpu };

  std::string checkpoint;
  std::optional<CaptureModel> model;
  std::optional<std::vector<Input>> inputs;
  std::optional<std::vector<std::string>> input_names;
  std::optional<std::vector<std::string>> output_names;
  bool trust_code = false;
  int64_t opset = 21;
  std::optional<double> tolerance;
  bool streaming = false;
  std::optional<Weights> weights;
  std::optional<std::vector<std::string>> keep_weights;
  std::optional<std::string> dev_features;
  std::optional<std::string> dev_corpus;
  std::optional<double> max_wer_increase;
  std::optional<double> weights_tolerance;
  std::optional<SherpaOnnx> sherpa_onnx;
  std::optional<std::string> python_prolog;
  std::optional<std::string> returnn_config;
  std::map<std::string, std::string> config;
  std::map<std::string, std::string> post_config;
  std::optional<std::string> python_epilog;
  std::optional<Device> device;
  std::optional<std::string> returnn_python_exe;
  std::optional<std::string> returnn_root;

  bool operator==(const OnnxExport&) const = default;
};
std::string_view NameOf(OnnxExport::Weights value);
std::string_view NameOf(OnnxExport::Device value);

}  // namespace cairn::params
