// Curves as TensorBoard reads them.
#pragma once

#include <string>

#include "cairn/v1/client.pb.h"

namespace cairn::report {

// The bytes of an event file with a scalar for each point. Points have no times of their own, so
// all get `unix_seconds`.
std::string EncodeEventFile(const v1::JobCurves& job, double unix_seconds);

}  // namespace cairn::report
