// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::params {

struct ReturnnForward {
  static constexpr std::string_view kKind = "returnn_forward";

  enum class Device { kCpu, kGpu };

  std::optional<std::string> python_prolog;
  std::optional<std::string> returnn_config;
  std::map<std::string, std::string> config;
  std::map<std::string, std::string> post_config;
  std::optional<std::string> python_epilog;
  std::optional<std::string> model_checkpoint;
  std::vector<std::string> output_files;
  std::optional<Device> device;
  std::optional<double> time_rqmt;
  std::optional<double> mem_rqmt;
  std::optional<int64_t> cpu_rqmt;
  int64_t log_verbosity = 5;
  std::optional<std::string> returnn_python_exe;
  std::optional<std::string> returnn_root;

  bool operator==(const ReturnnForward&) const = default;
};
std::string_view NameOf(ReturnnForward::Device value);

}  // namespace cairn::params
