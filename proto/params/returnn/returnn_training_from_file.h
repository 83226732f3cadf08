// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace cairn::params {

struct ReturnnTrainingFromFile {
  static constexpr std::string_view kKind = "returnn_training_from_file";

  std::string returnn_config_file;
  std::map<std::string, std::string> parameter_dict;
  std::optional<double> time_rqmt;
  std::optional<double> mem_rqmt;
  std::optional<std::string> returnn_python_exe;
  std::optional<std::string> returnn_root;

  bool operator==(const ReturnnTrainingFromFile&) const = default;
};

}  // namespace cairn::params
