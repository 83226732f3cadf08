// Draws the curves of jobs, for a terminal or as a picture.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/client.pb.h"

namespace cairn::report {

// kInvalidArgument: there are curves, but one of `wanted` is not among them.
absl::Status CheckCurveNames(const std::vector<std::string>& wanted,
                             const v1::GetCurvesResponse& curves);

// Scores share one panel, and the curve "learning_rate" has its own. kInvalidArgument: the request
// names a curve that no job has, or an impossible size. kFailedPrecondition: there are no points.
absl::StatusOr<std::string> RenderPlot(const v1::PlotRequest& request,
                                       const v1::GetCurvesResponse& curves);

// Leaves about `most` points: the ends, and the extremes of each stretch between them.
void Thin(v1::Curve& curve, size_t most);

}  // namespace cairn::report
