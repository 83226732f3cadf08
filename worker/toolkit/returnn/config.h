// Writing RETURNN's config from a job's parameters.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"
#include "worker/toolkit/job/job.h"

namespace cairn::returnn {

inline constexpr char kConfigName[] = "returnn.config";

// A setting as Python: a literal as it is, true and false as booleans, and other text as a string.
// What opens with a bracket and is no literal is an error, since it was hardly meant as text.
absl::StatusOr<std::string> PythonValue(const std::string& text);

// "cpu" or "gpu", by what the job was given, with which its parameter `device` must agree.
template <typename Device>
absl::StatusOr<std::string> DeviceOf(const job::Job& job, std::optional<Device> named) {
  std::string device = job.gpus() > 0 ? "gpu" : "cpu";
  if (!named || NameOf(*named) == device) return device;
  return Invalid("device is \"", NameOf(*named), "\", but needs.gpu is ", job.gpus(),
                 "; make them agree");
}

using Settings = std::map<std::string, std::string>;

// The parts of RETURNN's config that a job's parameters give.
class Config {
 public:
  template <typename Kind>
  explicit Config(const Kind& params)
      : prolog_(params.python_prolog),
        file_(params.returnn_config),
        settings_(params.config),
        later_settings_(params.post_config),
        epilog_(params.python_epilog) {}

  bool is_given() const { return prolog_ || file_ || !settings_.empty() || epilog_; }
  // Writes kConfigName: those parts, then the Python code `after`.
  absl::Status Write(std::string_view after) const;

 private:
  std::optional<std::string> prolog_;
  std::optional<std::string> file_;
  Settings settings_;
  Settings later_settings_;
  std::optional<std::string> epilog_;
};

// Python that sets `keywords`, as in `a=1, b=2`, and warns where the config said something else.
std::string Override(std::string_view keywords);

// Python that stops RETURNN unless the config says whether it is for torch or TensorFlow.
inline constexpr char kRequireBackend[] =
    R"(if not (globals().get("backend") or globals().get("use_tensorflow")):
    raise SystemExit("the config must name its backend, as in: backend = 'torch'")
)";

}  // namespace cairn::returnn
