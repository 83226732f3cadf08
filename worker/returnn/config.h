// Writing RETURNN's config from a job's parameters.
#pragma once

#include <string>
#include <string_view>

#include "worker/job/job.h"

namespace cairn::returnn {

inline constexpr char kConfigName[] = "returnn.config";

// A setting as Python: a literal as it is, true and false as booleans, and anything else as a
// string.
std::string PythonValue(const std::string& text);

// Writes kConfigName: the parts that the job was given, then the Python code `after`.
absl::Status WriteConfig(const job::Json& params, std::string_view after);

}  // namespace cairn::returnn
