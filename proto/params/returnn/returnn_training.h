// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::params {

struct ReturnnTraining {
  static constexpr std::string_view kKind = "returnn_training";

  enum class Device { kCpu, kGpu };
  enum class DistributedLaunchCmd { kTorchrun, kMpirun };

  std::optional<std::string> python_prolog;
  std::optional<std::string> returnn_config;
  std::map<std::string, std::string> config;
  std::map<std::string, std::string> post_config;
  std::optional<std::string> python_epilog;
  int64_t num_epochs = 1;
  int64_t save_interval = 1;
  std::optional<std::vector<int64_t>> keep_epochs;
  std::optional<Device> device;
  std::optional<DistributedLaunchCmd> distributed_launch_cmd;
  std::optional<double> time_rqmt;
  std::optional<double> mem_rqmt;
  std::optional<int64_t> cpu_rqmt;
  std::optional<int64_t> horovod_num_processes;
  std::optional<int64_t> multi_node_slots;
  int64_t log_verbosity = 3;
  std::optional<std::string> returnn_python_exe;
  std::optional<std::string> returnn_root;

  bool operator==(const ReturnnTraining&) const = default;
};
std::string_view NameOf(ReturnnTraining::Device value);
std::string_view NameOf(ReturnnTraining::DistributedLaunchCmd value);

}  // namespace cairn::params
