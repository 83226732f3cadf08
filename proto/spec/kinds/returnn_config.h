// The parameters that describe a RETURNN config and how to run it. RETURNN's own kinds have them,
// and so does onnx_export.
#pragma once

#include <string>
#include <vector>

#include "proto/spec/schema.h"

namespace cairn::spec {

// A map of RETURNN's settings, which is empty by default.
Param ReturnnSettings(std::string name, std::string help);
Param ReturnnPython();
Param ReturnnRoot();

// A config's parts in the order in which they are written, followed by `more`.
std::vector<Param> ReturnnConfigParams(std::vector<Param> more);
bool HasReturnnConfig(const Json& params);
absl::Status CheckReturnnConfig(const Json& params);

}  // namespace cairn::spec
