// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace cairn::params {

struct CompileTfGraph {
  static constexpr std::string_view kKind = "compile_tf_graph";

  enum class Device { kCpu, kGpu };
  enum class OutputFormat { kPb, kPbtxt, kMeta, kMetatxt };

  std::optional<std::string> python_prolog;
  std::optional<std::string> returnn_config;
  std::map<std::string, std::string> config;
  std::map<std::string, std::string> post_config;
  std::optional<std::string> python_epilog;
  int64_t train = 0;
  int64_t eval = 0;
  int64_t search = 0;
  std::optional<int64_t> epoch;
  std::optional<Device> device;
  std::optional<std::string> summaries_tensor_name;
  OutputFormat output_format = OutputFormat::kMeta;
  std::optional<std::string> rec_step_by_step;
  bool rec_json_info = false;
  int64_t log_verbosity = 4;
  std::optional<int64_t> verbosity;
  std::optional<std::string> returnn_python_exe;
  std::string returnn_root;

  bool operator==(const CompileTfGraph&) const = default;
};
std::string_view NameOf(CompileTfGraph::Device value);
std::string_view NameOf(CompileTfGraph::OutputFormat value);

}  // namespace cairn::params
