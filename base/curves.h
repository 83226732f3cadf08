// How the two sorts of curve that a job reports are told apart by name.
#pragma once

#include <string_view>

namespace cairn {

// Most curves have a point for each of the job's own steps, such as epochs. A curve whose name
// starts with this has one for each update of the weights instead. It is drawn, but is not one of
// the job's scores.
inline constexpr std::string_view kUpdateCurves = "update/";

}  // namespace cairn
