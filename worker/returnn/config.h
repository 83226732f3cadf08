// Writing RETURNN's config from a job's parameters.
#pragma once

#include <string>
#include <string_view>

#include "worker/job/job.h"

namespace cairn::returnn {

inline constexpr char kConfigName[] = "returnn.config";

// A setting as Python: a literal as it is, true and false as booleans, and other text as a string.
// What opens with a bracket and is no literal is an error, since it was hardly meant as text.
absl::StatusOr<std::string> PythonValue(const std::string& text);

// "cpu" or "gpu", by what the job was given, with which its parameter `device` must agree.
absl::StatusOr<std::string> DeviceOf(const job::Job& job);

// Writes kConfigName: the parts that the job was given, then the Python code `after`.
absl::Status WriteConfig(const job::Json& params, std::string_view after);

}  // namespace cairn::returnn
